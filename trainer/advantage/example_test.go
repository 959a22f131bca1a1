package advantage_test

import (
	"fmt"
	"log"

	"treepo/trainer/advantage"
)

// Of four paths only the last is right. TreePO blames its sibling most, which
// had the same start; GRPO blames all three alike.
func ExampleEstimate() {
	batch := []advantage.Response{
		{NodeIDs: []int{0, 2}, Mask: []int32{1}},
		{NodeIDs: []int{0, 3}, Mask: []int32{1}},
		{NodeIDs: []int{1, 4}, Mask: []int32{1}},
		{NodeIDs: []int{1, 5}, Mask: []int32{1}, Score: 1},
	}
	for _, name := range []string{"grpo", "tree_reinforce_plus_plus_baseline"} {
		result, err := advantage.Estimate(batch, advantage.Options{Estimator: name, NormByStd: true})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%.2f\n", result.Advantages)
	}
	// Output:
	// [[-0.50] [-0.50] [-0.50] [1.50]]
	// [[-0.29] [-0.29] [-0.87] [1.44]]
}
