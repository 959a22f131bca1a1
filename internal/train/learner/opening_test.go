package learner

import (
	"math"
	"slices"
	"testing"

	"treepo/engine"
	"treepo/sampling"
	"treepo/tree"
)

func TestPromptsShareTheirOpeningWithTheSamplersBitsAndTheSameGradient(t *testing.T) {
	opening := make([]int32, 45) // it ends inside a page
	for i := range opening {
		opening[i] = int32(5 * i)
	}
	r := engine.RolloutRequest{Tree: tree.Plain(2, 5), Sampling: sampling.DefaultParams()}
	r.Sampling.Seed, r.Sampling.Temperature = new(int64(1)), temperature
	r.Prompts = [][]int32{opening, slices.Concat(opening, []int32{7}), opening, slices.Concat(opening, opening)}
	eachFamily(t, func(t *testing.T, model string) {
		l := open(t, model, 2, Options{MicroBatchTokens: 2048})
		rollouts, err := l.engine.Rollout(t.Context(), r)
		check(t, err)
		trees := treesOf(rollouts)
		gradient := func(passes ...[]Tree) (values []float32, tokens int) {
			u, err := l.BeginUpdate(t.Context())
			check(t, err)
			defer u.Release(&err)
			for i, pass := range passes {
				check(t, u.Backward(pass, temperature, func(token Token) (float64, float64) {
					if want := rollouts[i+token.Tree].Nodes[token.Node].Logprobs[token.Index]; token.Logprob != want {
						t.Errorf("%+v has the log-prob %v in the sampler", token, want)
					}
					return uneven(token)
				}))
				tokens += u.Tokens()
			}
			values, err = u.Gradient()
			check(t, err)
			return values, tokens
		}
		got, together := gradient(trees)
		want, apart := gradient(trees[:1], trees[1:2], trees[2:3], trees[3:])
		var gap, length float64
		for i, value := range want {
			gap, length = gap+math.Pow(float64(got[i]-value), 2), length+math.Pow(float64(value), 2)
		}
		if !(math.Sqrt(gap/length) < 0.02) || apart-together != 3*(len(opening)-1) {
			t.Errorf("the gradients differ by %v, on %d and %d tokens", math.Sqrt(gap/length), together, apart)
		}
	})
}
