package trainer

import (
	"math"
	"testing"

	"treepo/internal/train/learner"
	"treepo/trainer/objective"
	"treepo/tree"
)

// Two responses share a node, whose second token was forced, and each ends in a node of its own.
func TestASharedTokenGetsEachResponsesOwnTerm(t *testing.T) {
	g := groupOf(tree.Tree{
		Nodes: []tree.Node{
			{TokenIDs: []int32{1, 2}, Logprobs: []float32{-1, -1}, ResponseMask: []int32{1, 0}},
			{Parent: new(0), TokenIDs: []int32{3}, Logprobs: []float32{-1}, ResponseMask: []int32{1}},
			{Parent: new(0), TokenIDs: []int32{4}, Logprobs: []float32{-1}, ResponseMask: []int32{1}},
		},
		Trajectories: []tree.Trajectory{{NodeIDs: []int{0, 1}}, {NodeIDs: []int{0, 2}}},
	})
	g.trajectories[0].advantages, g.trajectories[0].weight = []float64{2, 7, 3}, 0.5
	g.trajectories[1].advantages, g.trajectories[1].weight = []float64{-2, 7, -5}, 0.25
	l := loss{mini: batch{g}, policy: objective.Policy{ClipLow: 0.2, ClipHigh: 0.2, ClipC: 3, EntropyCoeff: 0.5}}
	ratio := math.Exp(0.5)
	for _, c := range []struct {
		name               string
		token              learner.Token
		dLogprob, dEntropy float64
	}{
		{"shared", learner.Token{Logprob: -1}, -2*0.5 + 2*0.25, -0.375},
		{"shared, and clipped for the first response only", learner.Token{Logprob: -0.5}, 2 * ratio * 0.25, -0.375},
		{"forced", learner.Token{Index: 1, Logprob: 0}, 0, 0},
		{"the first response's own", learner.Token{Node: 1, Logprob: -1}, -3 * 0.5, -0.25},
		{"the second's", learner.Token{Node: 2, Logprob: -1}, 5 * 0.25, -0.125},
	} {
		if dLogprob, dEntropy := l.at(c.token); !near(dLogprob, c.dLogprob, 1e-12) || dEntropy != c.dEntropy {
			t.Errorf("%s: got %v and %v, want %v and %v", c.name, dLogprob, dEntropy, c.dLogprob, c.dEntropy)
		}
	}
	if want := math.Exp(-0.5) - math.Exp(-1); !near(l.gap.max, want, 1e-12) {
		t.Errorf("the largest gap to the sampler is %v, want %v", l.gap.max, want)
	}
}
