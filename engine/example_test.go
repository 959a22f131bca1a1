package engine_test

import (
	"context"
	"fmt"
	"log"

	"treepo/engine"
	"treepo/sampling"
	"treepo/tree"
)

func Example() {
	ctx := context.Background()
	e, err := engine.Open(ctx, engine.Options{Model: "HuggingFaceTB/SmolLM2-135M-Instruct"})
	if err != nil {
		log.Fatal(err)
	}
	defer e.Close()

	shape, params := tree.DefaultOptions(), sampling.DefaultParams()
	shape.MaxTokenPerStep, shape.MaxDepth, shape.ForceAnswerRemainingToken = 16, 3, 0
	params.Seed = new(int64(1))
	rollouts, err := e.Rollout(ctx, engine.RolloutRequest{
		Prompts: [][]int32{e.Encode("The sky is blue because", true)}, Tree: shape, Sampling: params,
	})
	if err != nil {
		log.Print(err)
		return
	}
	for _, trajectory := range rollouts[0].Trajectories {
		fmt.Printf("%v %q\n", trajectory.NodeIDs, trajectory.Text)
	}
}
