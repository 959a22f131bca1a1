package reward_test

import (
	"context"
	"fmt"
	"log"

	"treepo/trainer/reward"
)

func ExampleScorer_Score() {
	o := reward.DefaultOptions()
	o.Own = map[string]reward.Reward{"brevity": reward.Func(
		func(_ context.Context, _ reward.Task, response string) (reward.Result, error) {
			return reward.Result{Score: -float64(len(response))}, nil
		})}
	o.Mix = []string{"my/sums = math + 0.01*brevity"}
	scorer, err := reward.New(o)
	if err != nil {
		log.Fatal(err)
	}
	defer scorer.Close()

	task := reward.Task{DataSource: "my/sums", GroundTruth: []byte(`"1/2"`)}
	results, err := scorer.Score(context.Background(), task, `\boxed{0.5}`, `\boxed{2}`)
	if err != nil {
		log.Panic(err)
	}
	for _, r := range results {
		fmt.Printf("%.2f %v %s %v\n", r.Score, r.Acc, r.Answer, r.Parts)
	}
	// Output:
	// 0.89 1 1/2 map[brevity:-11 math:1]
	// -0.09 0 2 map[brevity:-9 math:0]
}
