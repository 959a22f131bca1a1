package objective_test

import (
	"fmt"
	"log"

	"treepo/trainer/objective"
)

// Two trajectories share a token that has become 1.35 times as likely. The clip
// stops the good one from raising it further; the bad one still pulls it down.
func ExamplePolicy_Add() {
	weights, err := objective.Weights("token-mean", [][]int32{{1}, {1}}, 0)
	if err != nil {
		log.Fatal(err)
	}
	policy := objective.Policy{ClipLow: 0.2, ClipHigh: 0.28, ClipC: 3}
	var totals objective.Totals
	for i, advantage := range []float64{1, -1} {
		dLogprob, _ := policy.Add(&totals, objective.Token{
			Logprob: -0.7, OldLogprob: -1, Advantage: advantage, Weight: weights[i],
		})
		fmt.Printf("%.3f\n", dLogprob)
	}
	fmt.Println(policy.Metrics(&totals)["actor/pg_clipfrac"])
	// Output:
	// 0.000
	// 0.675
	// 0.5
}
