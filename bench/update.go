package bench

import (
	"context"
	"time"

	"treepo/engine"
	"treepo/internal/model/runner"
	"treepo/internal/train/learner"
)

// An update is forward, backward, clipping and AdamW, on eight trajectories.
const (
	trajectories   = 8
	updatePrompt   = 64
	segmentTokens  = 48
	segments       = 4
	updateResponse = segments * segmentTokens
	updateTokens   = trajectories * (updatePrompt + updateResponse)
	treeTokens     = updatePrompt + (2+4+8+8)*segmentTokens
)

func (b *bench) update(ctx context.Context) (err error) {
	b.stopPeers()
	microBatch := updateTokens
	if !b.info.OnGPU { // on a CPU, a larger micro-batch only takes more memory
		microBatch = treeTokens
	}
	learners := map[*engine.Engine]*learner.Learner{}
	for _, e := range b.engines() {
		learners[e], err = learner.New(ctx, runner.From(e), learner.Options{
			MicroBatchTokens: b.Scale * microBatch, LongestPath: b.Scale * (updatePrompt + updateResponse),
			Recompute: b.Recompute, Offload: b.OptimizerOffload,
		})
		if err != nil {
			return err
		}
	}
	on := func(name string, trees ...learner.Tree) workload {
		return workload{name: name, unit: "tokens", amount: float64(b.Scale * updateTokens),
			ours: func(ctx context.Context, e *engine.Engine) (measurement, error) {
				start := time.Now()
				err := takeStep(ctx, learners[e], trees)
				return measurement{Seconds: time.Since(start).Seconds()}, err
			}}
	}
	tree, apart := b.trees()
	flat := on("update, nothing shared", apart...)
	flat.peerRequest = func(short bool) peerRequest {
		return peerRequest{
			Kind: updateKind, Prompts: b.prompts(trajectories, b.Scale*updatePrompt), Widths: []int{1},
			Segment: cut(b.Scale*updateResponse, short, 4),
		}
	}
	if err := b.warmUp(ctx, flat); err != nil {
		return err
	}
	_, err = b.race(ctx, flat, on("update, as one tree in treepo", tree))
	return err
}

// trees returns a tree that doubles at each depth until it has its width, and as many
// trajectories that share nothing.
func (b *bench) trees() (tree learner.Tree, apart []learner.Tree) {
	tree.Prompt = b.tokens(b.Scale * updatePrompt)
	parents := []int{-1}
	for range segments {
		var level []int
		for _, parent := range parents {
			for range min(2, trajectories/len(parents)) {
				level = append(level, len(tree.Nodes))
				tree.Nodes = append(tree.Nodes, learner.Node{Parent: parent, Tokens: b.tokens(b.Scale * segmentTokens)})
			}
		}
		parents = level
	}
	for range trajectories {
		apart = append(apart, learner.Tree{
			Prompt: b.tokens(b.Scale * updatePrompt),
			Nodes:  []learner.Node{{Parent: -1, Tokens: b.tokens(b.Scale * updateResponse)}},
		})
	}
	return tree, apart
}

func takeStep(ctx context.Context, l *learner.Learner, trees []learner.Tree) (err error) {
	u, err := l.BeginUpdate(ctx)
	if err != nil {
		return err
	}
	defer u.Release(&err)
	meanLogprob := func(learner.Token) (float64, float64) { return -1.0 / (trajectories * updateResponse), 0 }
	if err := u.Backward(trees, 1, meanLogprob); err != nil {
		return err
	}
	_, err = u.Step(learner.AdamW{Rate: 1e-6, Beta1: 0.9, Beta2: 0.999, WeightDecay: 0.01, Clip: 1})
	return err
}
