// Package evaluate sums up the verdicts on independent samples: the mean, the best
// of k, and the majority's vote. Validation and "treepo eval" both use it.
package evaluate

import (
	"slices"

	"treepo/trainer/reward"
)

// NoSource stands in reports for the data source of rows that have none, as in verl.
const NoSource = "unknown"

// A Field is a number in a verdict.
type Field func(reward.Result) float64

// Acc is 1 for a right answer, and 0 for any other: partial credit does not count.
func Acc(r reward.Result) float64 {
	if r.Acc == 1 {
		return 1
	}
	return 0
}

// RawAcc is the acc that the reward gave, partial credit included.
func RawAcc(r reward.Result) float64 { return r.Acc }

// Score is what training maximizes.
func Score(r reward.Result) float64 { return r.Score }

// Format is 1 if the reward found an answer, right or wrong.
func Format(r reward.Result) float64 {
	if r.Answer == "" {
		return 0
	}
	return 1
}

// Groups hold, for each prompt, the verdicts on its samples. None is empty.
type Groups [][]reward.Result

// Any reports whether some verdict is so.
func (g Groups) Any(is func(reward.Result) bool) bool {
	return slices.ContainsFunc(g, func(group []reward.Result) bool { return slices.ContainsFunc(group, is) })
}

// HaveAccuracy reports whether [Acc] means anything. A reward that gives only a score from 0 to 1 is taken
// to pay 1 for a right answer; on any other scale, which answers are right is not known.
func (g Groups) HaveAccuracy() bool {
	return !g.Any(func(r reward.Result) bool { return r.Acc < 0 || r.Acc > 1 })
}

// HaveOwnAcc reports whether the reward gives an acc beside its score.
func (g Groups) HaveOwnAcc() bool { return g.Any(func(r reward.Result) bool { return !r.AccIsScore }) }

// HaveAnswers reports whether [Format] and [Groups.Majority] mean anything.
func (g Groups) HaveAnswers() bool { return g.Any(func(r reward.Result) bool { return !r.NoAnswers }) }

// Parts returns each part's mean over the verdicts that have it.
func (g Groups) Parts() map[string]float64 {
	means, counts := map[string]float64{}, map[string]float64{}
	for _, r := range slices.Concat(g...) {
		for name, value := range r.Parts {
			counts[name]++
			means[name] += (value - means[name]) / counts[name]
		}
	}
	return means
}

// Mean is the expected value of one sample.
func (g Groups) Mean(f Field) float64 { return g.Best(f, 1) }

// Best is the expected best of k samples, taken without bias over all ways to
// choose k of a group. For [Acc] this is pass@k.
func (g Groups) Best(f Field, k int) float64 {
	return g.average(func(group []reward.Result) float64 {
		values := make([]float64, len(group))
		for i, r := range group {
			values[i] = f(r)
		}
		slices.Sort(values)
		// The best starts at the lowest value, and rises by each gap unless all k lie below it.
		best, allBelow := values[0], 1.0
		for i := len(values) - 1; i > 0; i-- {
			allBelow *= float64(max(i+1-k, 0)) / float64(i+1)
			best += float64((values[i] - values[i-1]) * (1 - allBelow))
		}
		return best
	})
}

// Majority is the value of a group's commonest answer, averaged over ties.
// Samples with no answer count only where none has one.
func (g Groups) Majority(f Field) float64 {
	return g.average(func(group []reward.Result) float64 {
		votes, most := map[string]int{}, 0
		for _, r := range group {
			if r.Answer != "" {
				votes[r.Answer]++
				most = max(most, votes[r.Answer])
			}
		}
		sum, winners := 0.0, 0.0
		for _, r := range group {
			if votes[r.Answer] == most {
				sum += f(r)
				winners++
			}
		}
		return sum / winners
	})
}

func (g Groups) average(of func([]reward.Result) float64) float64 {
	sum := 0.0
	for _, group := range g {
		sum += of(group)
	}
	return sum / float64(len(g))
}

// Ks returns the values of k worth reporting for n samples: the powers of two below n, and n.
func Ks(n int) []int {
	var ks []int
	for k := 1; k < n; k *= 2 {
		ks = append(ks, k)
	}
	return append(ks, n)
}
