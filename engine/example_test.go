package engine_test

import (
	"context"
	"fmt"
	"os"

	"treepo/bench"
	"treepo/engine"
	"treepo/sampling"
	"treepo/tree"
)

func Example() {
	// A model of random weights stands for one such as "HuggingFaceTB/SmolLM2-135M-Instruct".
	model, _ := os.MkdirTemp("", "model")
	defer os.RemoveAll(model)
	if err := bench.WriteShape(model, "tiny"); err != nil {
		panic(err)
	}

	ctx := context.Background()
	e, err := engine.Open(ctx, engine.Options{Model: model, Device: "cpu", KVCacheMemory: 1 << 20})
	if err != nil {
		panic(err)
	}
	defer e.Close()

	shape := tree.DefaultOptions()
	shape.MaxWidth, shape.MaxDepth, shape.MaxTokenPerStep = 4, 3, 8
	shape.ForceAnswerRemainingToken = 0
	params := sampling.DefaultParams()
	params.Seed, params.IgnoreEOS = new(int64(1)), true
	prompt := e.Encode("The sky is blue because", true)
	rollouts, err := e.Rollout(ctx, engine.RolloutRequest{Prompts: [][]int32{prompt}, Tree: shape, Sampling: params})
	if err != nil {
		panic(err)
	}
	for _, trajectory := range rollouts[0].Trajectories {
		fmt.Println("nodes", trajectory.NodeIDs, "tokens", len(trajectory.TokenIDs))
	}
	// Output:
	// nodes [0 2 6] tokens 24
	// nodes [0 3 7] tokens 24
	// nodes [1 4 8] tokens 24
	// nodes [1 5 9] tokens 24
}

func ExampleEngine_SetWeights() {
	model, _ := os.MkdirTemp("", "model")
	defer os.RemoveAll(model)
	if err := bench.WriteShape(model, "tiny"); err != nil {
		panic(err)
	}
	ctx := context.Background()
	e, err := engine.Open(ctx, engine.Options{Model: model, Device: "cpu", KVCacheMemory: 1 << 20})
	if err != nil {
		panic(err)
	}
	defer e.Close()

	w := e.NewWeights()
	defer w.Close()
	if err := w.ReadFolder(os.DirFS(model)); err != nil {
		panic(err)
	}
	fmt.Println(e.SetWeights(ctx, w, 0, engine.Wait))
	// Output: 1 <nil>
}
