package tree

import (
	"math"
	"testing"

	"treepo/sampling"
)

// checkOdds draws under many keys, and compares the outcomes with their weights by a chi-square test.
func checkOdds(t *testing.T, weights []float64, draw func(sampling.Key) int) {
	t.Helper()
	const draws, limit = 4000, 25 // with up to 5 degrees of freedom, chance passes the limit less than once in 5,000
	counts, total := make([]float64, len(weights)), 0.0
	for seed := range int64(draws) {
		counts[draw(sampling.RootKey(seed, []int32{1}))]++
	}
	for _, weight := range weights {
		total += weight
	}
	chiSquare := 0.0
	for i, weight := range weights {
		if want := draws * weight / total; counts[i] != want {
			chiSquare += (counts[i] - want) * (counts[i] - want) / want
		}
	}
	if chiSquare > limit {
		t.Errorf("got the counts %v for the weights %v", counts, weights)
	}
}

func TestOddsOfTheFirstRound(t *testing.T) {
	for name, c := range map[string]struct {
		control string
		lo, hi  int
		weights []float64 // of 0, 1, 2, ... branches
	}{
		"from the step width":  {fixedStep, unset, 4, []float64{0, 0, 1, 1, 1}},
		"lowered to the width": {fixedStep, 3, 9, []float64{0, 0, 0, 1, 1, 1}},
		"a drawn step width":   {"by_random_div_1to3", unset, unset, []float64{0, 1, 1, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			o := DefaultOptions()
			o.MaxWidth = 5
			o.DivergenceBudgetControl = c.control
			o.RandomFirstDivMin = c.lo
			o.RandomFirstDivMax = c.hi
			o, err := o.Resolve(9999, 1)
			if err != nil {
				t.Fatal(err)
			}
			checkOdds(t, c.weights, func(key sampling.Key) int { return len(New(o, 1, key).Start()) })
		})
	}
}

func TestOddsOfTheFirstCandidate(t *testing.T) {
	p := &treePO{options: Options{MaxTokenPerStep: 2}}
	var leaves []*node
	for id, reason := range []FinishReason{Repetition, Length, MaxDepth, Stop, Answer, Answer} {
		leaves = append(leaves, &node{Branch: Branch{ID: id, Start: id + 1}, reason: reason})
	}
	for policy, weights := range map[string][]float64{
		finishedFirst:       {2, 3, 4, 5, 7, 7},
		finishedFirstStrict: {0, 0, 0, 0, 1, 0},
		longerFirst:         {1, 2, 3, 4, 5, 6},
		randomAll:           {1, 1, 1, 1, 1, 1},
		endedWell:           {0, 0, 0, 1, 1, 1},
		"boxed_ge_window_2": {0, 0, 0, 0, 1, 1},
		"boxed_ge_window_3": {0, 0, 0, 0, 0, 1},
	} {
		t.Run(policy, func(t *testing.T) {
			p.options.FallbackTrajPolicy = policy
			checkOdds(t, weights, func(key sampling.Key) int {
				return p.candidates(leaves, &rng{key: key})[0].ID
			})
		})
	}
}

func TestOddsOfTheForkPoint(t *testing.T) {
	// The tag is at positions 5 and 6, so the last node is out of the running.
	m := New(Options{
		MaxTokenPerStep: 2, MaxDepth: 4, MaxTokens: 8, ForceAnswerRemainingToken: 3, MaxFallbackWindow: unset,
	}, 2, 0)
	leaf := m.prompt
	for _, logprobs := range [][]float32{{-1, -1}, {-1, -3}, {-3, -50}, {-50, -9}} {
		leaf = m.node(m.addBranch(leaf.fork(1)).ID)
		leaf.segment = segmentOf(logprobs)
	}
	leaf.forced, leaf.segment.Mask[0], leaf.parent.segment.Mask[1] = true, 0, 0
	for policy, weights := range map[string][]float64{
		forkAtRandom:       {1, 1, 1, 0},
		forkAtLowestToken:  {0, 1, 0, 0},
		forkAtUnlikelyNode: {math.Exp(1), math.Exp(2), math.Exp(3), 0},
		forkAtLikelyNode:   {math.Exp(-1), math.Exp(-2), math.Exp(-3), 0},
	} {
		t.Run(policy, func(t *testing.T) {
			m.treePO.options.FallbackPolicy = policy
			checkOdds(t, weights, func(key sampling.Key) int { return m.treePO.forkPoint(leaf, &rng{key: key}).ID })
		})
	}
}
