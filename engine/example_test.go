package engine_test

import (
	"context"
	"fmt"
	"os"
	"slices"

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

// leastLikely is a growth rule: it grows two paths, and then forks the newest where that was least likely.
type leastLikely struct{}

func (leastLikely) Grow(s tree.State) []tree.Fork {
	if len(s.Paths) == 0 {
		return []tree.Fork{{Path: tree.Prompt, Rows: min(2, s.Left())}}
	}
	newest := len(s.Paths) - 1
	logprobs := s.Paths[newest].Logprobs
	return []tree.Fork{{Path: newest, At: slices.Index(logprobs, slices.Min(logprobs)), Rows: 1}}
}

func ExampleRolloutRequest_policy() {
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

	params := sampling.DefaultParams()
	params.Seed, params.IgnoreEOS = new(int64(1)), true
	rollouts, err := e.Rollout(ctx, engine.RolloutRequest{
		Prompts: [][]int32{e.Encode("Once", true)}, Tree: tree.Plain(4, 20), Policy: leastLikely{}, Sampling: params,
	})
	if err != nil {
		panic(err)
	}
	for _, trajectory := range rollouts[0].Trajectories {
		fmt.Println("nodes", trajectory.NodeIDs, "of lengths", rollouts[0].Lengths(trajectory.NodeIDs))
	}
	// Output:
	// nodes [0] of lengths [20]
	// nodes [1 2 3] of lengths [7 5 8]
	// nodes [1 2 4] of lengths [7 5 8]
	// nodes [1 5] of lengths [7 13]
}
