// Package advantage turns the rewards of a batch into an advantage for each
// token. It knows no model, and gives the same bits on every CPU.
package advantage

import (
	"fmt"
	"math"
	"strings"
)

// A Response is one trajectory of a batch. Its reward is Score plus the
// TokenRewards of its sampled tokens.
type Response struct {
	Group        int       // equal among the responses to one drawn prompt, which need not be adjacent
	Score        float64   // paid at the end
	TokenRewards []float64 // paid on the way, such as a KL penalty; nil, or one a token
	Mask         []int32   // one a token: 0 where it was forced
	NodeIDs      []int     // the path through the group's tree, from depth 1; nil for a plain sample
}

// Options choose an estimator and tune it.
type Options struct {
	Estimator string // one of [Estimators]

	NormByStd bool // GRPO divides by the group's deviation

	Levels      int  // the tree advantage uses only this many levels; below 1 it uses all
	WeighBySize bool // it weighs each level by the size of its sub-group
	SkipEqual   bool // it skips sub-groups whose rewards are all equal
}

// A Result has a row for each response and a value for each token, 0 where the mask is.
type Result struct {
	Advantages [][]float64
	Returns    [][]float64 // for the metrics; may share its memory with Advantages
}

type estimator struct {
	name     string
	estimate func([]Response, Options) Result
}

func table() []estimator {
	return []estimator{
		{"grpo", grpo},
		{"grpo_vectorized", grpo},
		{"tree_reinforce_plus_plus_baseline", treeBaseline},
	}
}

// Estimators returns the names that [Estimate] knows, as verl spells them.
func Estimators() []string {
	var names []string
	for _, e := range table() {
		names = append(names, e.name)
	}
	return names
}

// Estimate returns the advantages of a step's whole batch.
func Estimate(batch []Response, o Options) (Result, error) {
	for i, r := range batch {
		if r.TokenRewards != nil && len(r.TokenRewards) != len(r.Mask) {
			return Result{}, fmt.Errorf("response %d has %d token rewards for %d tokens; give one a token, or none", i, len(r.TokenRewards), len(r.Mask))
		}
		if reward := r.reward(); math.IsNaN(reward) || math.IsInf(reward, 0) {
			return Result{}, fmt.Errorf("response %d has the reward %v; a reward must be a finite number", i, reward)
		}
	}
	for _, e := range table() {
		if e.name == o.Estimator {
			return e.estimate(batch, o), nil
		}
	}
	return Result{}, fmt.Errorf("%q is not an advantage estimator; use one of %s", o.Estimator, strings.Join(Estimators(), ", "))
}

func (r Response) reward() float64 {
	sum := r.Score
	for t, reward := range r.TokenRewards {
		if r.Mask[t] != 0 {
			sum += reward
		}
	}
	return sum
}

// spread gives each response's one advantage to all its sampled tokens.
func spread(batch []Response, advantages []float64) Result {
	rows := make([][]float64, len(batch))
	for i, r := range batch {
		rows[i] = make([]float64, len(r.Mask))
		for t, mask := range r.Mask {
			if mask != 0 {
				rows[i][t] = advantages[i]
			}
		}
	}
	return Result{Advantages: rows, Returns: rows}
}
