package prime

import (
	"cmp"
	"math"
	"slices"
)

// A Member is one response of a group: the sum of its log-ratios or process rewards, and its accuracy.
type Member struct{ Sum, Acc float64 }

// Accuracy judges summed process rewards. pairs is the mean over the groups of the share of pairs
// that they rank rightly, weighted by the gap in Acc; absolute is the share whose sign is right.
func Accuracy(groups [][]Member) (pairs, absolute float64) {
	members := 0
	for _, group := range groups {
		var right, all float64
		for i, a := range group {
			for _, b := range group[i+1:] {
				weight := math.Abs(a.Acc - b.Acc)
				all += weight
				if (a.Sum > b.Sum) == (a.Acc > b.Acc) {
					right += weight
				}
			}
			members++
			if cmp.Compare(a.Sum, 0) == cmp.Compare(a.Acc, 0.5) {
				absolute++
			}
		}
		if all == 0 {
			right, all = 1, 2
		}
		pairs += right / all
	}
	return pairs / float64(max(len(groups), 1)), absolute / float64(max(members, 1))
}

// A Filter picks the groups of an oversampled batch that teach most.
type Filter struct {
	ByAccuracy   bool
	Lower, Upper float64 // bounds on a group's mean Acc, which it may reach
	MaxLength    int     // a group fails with a response that comes within a token of this; 0 is no limit
}

// A Group is what a [Filter] needs to know of one prompt's responses.
type Group struct {
	Acc     []float64 // of each response
	Longest int       // tokens
}

// Keep returns the indexes of count groups: first the groups that pass, and then, to fill the batch, others.
func (f Filter) Keep(groups []Group, count int) []int {
	var passed, failed []int
	for i, g := range groups {
		mean := sum(g.Acc) / float64(max(len(g.Acc), 1))
		if f.ByAccuracy && (mean < f.Lower || mean > f.Upper) || f.MaxLength > 0 && g.Longest >= f.MaxLength-1 {
			failed = append(failed, i)
		} else {
			passed = append(passed, i)
		}
	}
	return slices.Concat(passed, failed)[:min(count, len(groups))]
}
