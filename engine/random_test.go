package engine

import (
	"math"
	"testing"

	"treepo/internal/testing/chisquare"
	"treepo/internal/testing/testmodel"
	"treepo/tree"
)

// Two siblings' first tokens, and a token and the next, follow the products of the model's own probabilities.
func TestBranchesAreIndependent(t *testing.T) {
	const choices, trees = 4, 4000
	e := setup{}.open(t, testmodel.Write(t, testmodel.Spec{}))
	params := seeded(5)
	params.AllowedTokenIDs = []int32{0, 1, 2, 3}
	params.Temperature = 2
	params.LogprobsMode = "processed"
	next := func(prompt ...int32) (p [choices]float64) {
		r := GenerateRequest{Prompts: [][]int32{prompt}, N: 1, MaxTokens: 1, TopLogprobs: choices, Sampling: params}
		for _, a := range must(e.Generate(t.Context(), r))(t)[0].Answers[0].Tokens[0].Top {
			p[a.ID] = math.Exp(float64(a.Logprob))
		}
		return p
	}
	var twins, chain, children []float64
	for a, pa := range next(9) {
		for b, pb := range next(9) {
			after := next(9, int32(a))
			both := 0.0
			for first, p := range next(9) {
				both += p * next(9, int32(first))[a] * next(9, int32(first))[b]
			}
			twins = append(twins, pa*pb)
			chain = append(chain, pa*after[b])
			children = append(children, both)
		}
	}

	r := RolloutRequest{Tree: tree.Plain(4, 2), Sampling: params}
	r.Tree.MaxTokenPerStep, r.Tree.MaxDepth = 1, 2
	for range trees {
		r.Prompts = append(r.Prompts, []int32{9})
	}
	var counts [3][choices * choices]int
	for _, rollout := range must(e.Rollout(t.Context(), r))(t) {
		token := func(trajectory, i int) int32 { return rollout.Trajectories[trajectory].TokenIDs[i] }
		counts[0][token(0, 0)*choices+token(2, 0)]++
		counts[1][token(0, 0)*choices+token(0, 1)]++
		counts[2][token(0, 1)*choices+token(1, 1)]++
	}
	for i, want := range [][]float64{twins, chain, children} {
		if !chisquare.Fits(counts[i][:], want) {
			t.Errorf("pair %d: the counts %v do not fit %.4f", i, counts[i], want)
		}
	}
	if chisquare.Fits(counts[0][:], chain) {
		t.Error("the test cannot tell two distributions apart")
	}
}
