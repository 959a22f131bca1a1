// Package advantage turns the rewards of a batch into an advantage for each
// token. It knows no model, and gives the same bits on every CPU.
package advantage

import (
	"fmt"
	"math"
	"strings"
)

// Options choose an estimator and tune it.
type Options struct {
	Estimator string // one of [Estimators]

	NormByStd bool // GRPO divides by the standard deviation of the group's rewards

	Levels      int  // TreePO's estimator uses only this many levels of the tree; below 1 it uses all
	WeighBySize bool // it weighs each level by the size of its sub-group
	SkipEqual   bool // it skips sub-groups whose rewards are all equal

	Gamma    float64 // the discount of gae and reinforce_plus_plus; 1 is none
	Lambda   float64 // GAE's lambda
	ZeroTail bool    // the optimal token baseline is 0 at positions that only one response of a group reaches

	NodePrior float64 // under node, a parent's value counts as this many extra trajectories of its child

	ProcessCoef, OutcomeCoef float64 // PRIME's weights of the TokenRewards and of the Score
}

// A Result has a row for each response and a value for each token, which is 0 where the mask is 0.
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
		{"gae", gae},
		{"rloo", rloo},
		{"rloo_vectorized", rloo},
		{"reinforce_plus_plus", reinforce},
		{"reinforce_plus_plus_baseline", reinforceBaseline},
		{"optimal_token_baseline", otb},
		{"prime", prime},
		{"node", node},
		{"fork", fork},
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
		if err := r.check(o.Estimator); err != nil {
			return Result{}, fmt.Errorf("response %d %w", i, err)
		}
	}
	for _, e := range table() {
		if e.name == o.Estimator {
			return e.estimate(batch, o), nil
		}
	}
	return Result{}, fmt.Errorf("%q is not an advantage estimator; use one of %s",
		o.Estimator, strings.Join(Estimators(), ", "))
}

func (r Response) check(estimator string) error {
	for _, list := range []struct {
		name   string
		values []float64
		needed bool
	}{
		{"token rewards", r.TokenRewards, r.TokenRewards != nil},
		{"values", r.Values, estimator == "gae"},
		{"log-probs", r.Logprobs, estimator == "optimal_token_baseline" || estimator == "fork"},
		{"sums of squared probabilities", r.SumPiSquared, estimator == "optimal_token_baseline"},
	} {
		if !list.needed {
			continue
		}
		if len(list.values) != len(r.Mask) {
			return fmt.Errorf("has %d %s for %d tokens; give one for each token",
				len(list.values), list.name, len(r.Mask))
		}
		for t := range r.backward() {
			if !finite(list.values[t]) {
				return fmt.Errorf("has %v among its %s; "+
					"if a model gave it, the model has diverged, so lower its learning rate", list.values[t], list.name)
			}
		}
	}
	if !finite(r.Reward()) {
		return fmt.Errorf("has the reward %v; a reward must be a finite number", r.Reward())
	}
	if estimator == "fork" && len(r.TokenIDs) != len(r.Mask) {
		return fmt.Errorf("has %d token ids for %d tokens; give one for each token", len(r.TokenIDs), len(r.Mask))
	}
	if estimator == "node" {
		return r.checkNodes()
	}
	return nil
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// spread gives each response's one advantage to all its sampled tokens.
func spread(batch []Response, advantageOf func(i int, r Response) float64) Result {
	rows := make([][]float64, len(batch))
	for i, r := range batch {
		rows[i] = make([]float64, len(r.Mask))
		r.fill(rows[i], 0, len(r.Mask), advantageOf(i, r))
	}
	return Result{Advantages: rows, Returns: rows}
}
