package tree

import (
	"cmp"
	"math"
	"slices"

	"treepo/internal/sys/exact"
	"treepo/sampling"
)

// rng hands out the draws of one round, in order.
type rng struct {
	key   sampling.Key
	draws int
}

func (random *rng) uniform() float64 {
	random.draws++
	return random.key.Uniform(random.draws - 1)
}

// between draws evenly from lo to hi, both included.
func (random *rng) between(lo, hi int) int {
	return lo + min(int(random.uniform()*float64(hi-lo+1)), hi-lo)
}

// pick draws an index by probabilities that sum to 1.
func (random *rng) pick(probabilities []float64) int {
	u, last := random.uniform(), 0
	for i, p := range probabilities {
		if p > 0 {
			last = i
		}
		u -= p
		if u < 0 {
			break
		}
	}
	return last
}

// shuffle orders nodes by weighted sampling without replacement. It sorts them by
// exponential arrival times, whose rates are the weights.
func (random *rng) shuffle(nodes []*node, weight func(*node) int) []*node {
	arrival := make(map[*node]float64, len(nodes))
	for _, n := range nodes {
		arrival[n] = -exact.Log(1-random.uniform()) / float64(weight(n))
	}
	slices.SortStableFunc(nodes, func(a, b *node) int { return cmp.Compare(arrival[a], arrival[b]) })
	return nodes
}

// softmax turns scores into probabilities, in place. The top score is taken off
// before the division, so that a tiny temperature cannot overflow. Scores that
// cannot be compared, as from a model that has diverged, give even odds.
func softmax(scores []float64, temperature float64) []float64 {
	top, sum := slices.Max(scores), 0.0
	if math.IsNaN(top) || math.IsInf(top, 0) {
		clear(scores)
		top = 0
	}
	for i, score := range scores {
		scores[i] = exact.Exp((score - top) / temperature)
		sum += scores[i]
	}
	for i := range scores {
		scores[i] /= sum
	}
	return scores
}
