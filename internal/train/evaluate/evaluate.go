// Package evaluate sums up the rewards of independent samples: their mean, the best of k (pass@k for an accuracy),
// and the majority vote. Validation and "treepo eval" both report its [Summary]. It knows nothing of sampling.
package evaluate

import (
	"fmt"
	"slices"

	"treepo/trainer/reward"
)

// NoSource stands in reports for the data source of rows that have none, as in verl.
const NoSource = "unknown"

// A Summary describes the samples of one data source. A figure is nil where the reward gives it no meaning.
type Summary struct {
	N      int // samples for each prompt
	Reward *Figures
	// Acc counts a response as right only if its acc is 1. A reward that gives only a score from 0 to 1 is taken to
	// pay 1 for a right answer; on any other scale, which answers are right is unknown.
	Acc *Figures
	// OwnAcc is set if the reward gave that acc besides its score, which makes the accuracy the headline figure.
	OwnAcc bool
	RawAcc *Figures           // with partial credit, if the reward gives any
	Format *float64           // the share of responses in which the reward found an answer
	Parts  map[string]float64 // the mean of each part of the reward, over the responses that have it
}

// Figures describe one field of the results.
type Figures struct {
	Mean     float64
	Best     map[int]float64 // the expected best of k samples, for N and for each power of two below it
	Majority *float64        // the value of the commonest answer; nil if the reward extracts no answers
}

// Summarize takes the results of each prompt's samples: n of them, or at least one if episodes were excluded.
func Summarize(results [][]reward.Result, n int) Summary {
	g, s := groups(results), Summary{N: n, Parts: map[string]float64{}}
	var ownAcc, offScale, partialCredit, answers bool
	counts := map[string]float64{}
	for _, r := range slices.Concat(g...) {
		ownAcc, answers = ownAcc || !r.AccIsScore, answers || !r.NoAnswers
		offScale = offScale || r.Acc < 0 || r.Acc > 1
		partialCredit = partialCredit || !r.AccIsScore && r.Acc != isRight(r)
		for name, value := range r.Parts {
			counts[name]++
			s.Parts[name] += (value - s.Parts[name]) / counts[name]
		}
	}
	figures := func(f field) *Figures {
		result := &Figures{Mean: g.best(f, 1), Best: map[int]float64{n: g.best(f, n)}}
		for k := 1; k < n; k *= 2 {
			result.Best[k] = g.best(f, k)
		}
		if answers {
			result.Majority = new(g.majority(f))
		}
		return result
	}
	s.Reward = figures(func(r reward.Result) float64 { return r.Score })
	if !offScale {
		s.Acc, s.OwnAcc = figures(isRight), ownAcc
	}
	if partialCredit {
		s.RawAcc = figures(func(r reward.Result) float64 { return r.Acc })
	}
	if answers {
		s.Format = new(g.best(func(r reward.Result) float64 { return oneIf(r.Answer != "") }, 1))
	}
	return s
}

// AddMetrics adds the summary of a data source to m, under verl's names.
func (s Summary) AddMetrics(source string, m map[string]float64) {
	for name, mean := range s.Parts {
		m[fmt.Sprintf("val-aux/%s/parts/%s/mean@%d", source, name, s.N)] = mean
	}
	if s.Format != nil {
		m[fmt.Sprintf("val-aux/%s/format/mean@%d", source, s.N)] = *s.Format
	}
	for name, f := range map[string]*Figures{"reward": s.Reward, "acc": s.Acc, "raw_acc": s.RawAcc} {
		if f == nil {
			continue
		}
		set := func(statistic string, k int, value float64) {
			section := "val-aux"
			if k == s.N && (s.OwnAcc && name == "acc" || !s.OwnAcc && name == "reward") {
				section = "val-core"
			}
			m[fmt.Sprintf("%s/%s/%s/"+statistic, section, source, name, k)] = value
		}
		set("mean@%d", s.N, f.Mean)
		if s.N > 1 && f.Majority != nil {
			set("maj@%d/mean", s.N, *f.Majority)
		}
		for k, best := range f.Best {
			if k > 1 {
				set("best@%d/mean", k, best)
			}
		}
	}
}

// A field is a number in a result.
type field func(reward.Result) float64

func isRight(r reward.Result) float64 { return oneIf(r.Acc == 1) }

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// groups hold the results of each prompt's samples. No group is empty.
type groups [][]reward.Result

// best is the unbiased estimate of the best of k samples: the mean over all ways to choose k of a group.
func (g groups) best(f field, k int) float64 {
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

// majority is the value of a group's commonest answer, averaged over ties.
// Samples without an answer count only in a group where no sample has an answer.
func (g groups) majority(f field) float64 {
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

func (g groups) average(of func([]reward.Result) float64) float64 {
	sum := 0.0
	for _, group := range g {
		sum += of(group)
	}
	return sum / float64(len(g))
}
