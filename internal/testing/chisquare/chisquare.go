// Package chisquare is Pearson's test, for the tests of what draws at random.
package chisquare

import "math"

// Fits reports whether counts are likely under probabilities: it turns down one true
// sample in about 30,000. An outcome that cannot happen must not.
func Fits(counts []int, probabilities []float64) bool {
	total := 0.0
	for _, n := range counts {
		total += float64(n)
	}
	var statistic, cells, seen, expected float64
	for i, p := range probabilities {
		if p == 0 && counts[i] > 0 {
			return false
		}
		// Rare outcomes share a cell, since the test needs a few draws in each.
		seen, expected = seen+float64(counts[i]), expected+p*total
		if expected >= 5 {
			statistic += (seen - expected) * (seen - expected) / expected
			cells, seen, expected = cells+1, 0, 0
		}
	}
	if cells < 2 {
		return true
	}
	// Wilson and Hilferty: the cube root of the statistic over its degrees is close to normal.
	variance := 2 / (9 * (cells - 1))
	return math.Cbrt(statistic/(cells-1)) < 1-variance+4*math.Sqrt(variance)
}
