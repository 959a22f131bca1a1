package reward

import "github.com/tidwall/gjson"

// prepareToolRewards sums the rewards that an episode's tools or its environment have returned.
func prepareToolRewards(t Task) (grader, error) {
	sum := 0.0
	for _, paid := range gjson.GetBytes(t.ExtraInfo, "tool_rewards").Array() {
		sum += paid.Num
	}
	return pure(func(string) Result { return Result{Score: sum, Acc: sum, AccIsScore: true, NoAnswers: true} }), nil
}
