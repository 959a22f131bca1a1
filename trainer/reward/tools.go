package reward

import (
	"context"

	"github.com/tidwall/gjson"
)

// openToolRewards sums the rewards that an episode's tools or its environment have returned.
func openToolRewards(context.Context, *Scorer) (preparer, error) {
	return func(t Task) (grader, error) {
		sum := 0.0
		for _, paid := range gjson.GetBytes(t.ExtraInfo, "tool_rewards").Array() {
			sum += paid.Num
		}
		return pure(func(string) Result { return Result{Score: sum, Acc: sum, AccIsScore: true, NoAnswers: true} }), nil
	}, nil
}
