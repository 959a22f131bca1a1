package reward_test

import (
	"fmt"
	"log"

	"treepo/trainer/reward"
)

func ExampleScore() {
	task := reward.Task{DataSource: "countdown", GroundTruth: []byte(`{"numbers": [3, 5, 7], "target": 22}`)}
	for _, response := range []string{"<answer> 3 * 5 + 7 </answer>", "<answer> 22 </answer>", "3 * 5 + 7"} {
		result, err := reward.Score(task, response)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%+v\n", result)
	}
	// Output:
	// {Score:1 Acc:1 Answer:3*5+7}
	// {Score:0.1 Acc:0 Answer:22}
	// {Score:0 Acc:0 Answer:}
}
