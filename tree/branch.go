package tree

import (
	"cmp"
	"math"
	"slices"
)

// The values of DivergenceBudgetControl.
const (
	fixedStep        = "by_fixed_div"
	randomStepPrefix = "by_random_div_"
)

// The values of DivergencePolicy, named for the log-probs that earn a path more children.
const (
	evenSplit    = "fixed_avg"
	lowPathSum   = "logprob_weighted_div"
	highPathSum  = "inverse_logprob_weighted_div"
	lowPathMean  = "norm_logprob_weighted_div"
	highPathMean = "norm_inv_logprob_weighted_div"
	lowNodeMean  = "node_logprob_weighted_div"
	highNodeMean = "inverse_node_logprob_weighted_div"
)

// stepWidth returns the step width for one use. It is at most the tree's width,
// so that products with it do not overflow.
func (m *Machine) stepWidth(random *rng) int {
	width := m.options.FixedStepWidth
	if lo, hi, ok := parseStepRange(m.options.DivergenceBudgetControl); ok {
		width = random.between(lo, hi)
	}
	return min(width, m.options.MaxWidth)
}

// firstWidth returns the number of branches in the first round.
func (m *Machine) firstWidth(random *rng) int {
	switch o := &m.options; {
	case o.Budget() <= o.MaxTokenPerStep:
		return o.MaxWidth // no path gets a second node
	case o.RandomFirstDivMax != unset:
		return random.between(min(o.RandomFirstDivMin, o.MaxWidth), min(o.RandomFirstDivMax, o.MaxWidth))
	}
	return m.stepWidth(random)
}

// branch gives children to the live paths of a round in which ended others finished.
func (m *Machine) branch(live []*node, ended int, random *rng) {
	free := slices.DeleteFunc(slices.Clone(live), m.held)
	var shares []int
	if len(free) > 0 {
		room := m.options.MaxWidth - len(m.leaves) - (len(live) - len(free))
		shares = m.split(min(room, m.stepWidth(random)*(len(free)+ended)), free)
	}
	for _, n := range live {
		count := 1
		if !m.held(n) {
			count, shares = shares[0], shares[1:]
		}
		m.grow(n, count)
	}
}

// held reports whether a live path may not branch: it holds the tag, or the tag comes next.
func (m *Machine) held(n *node) bool {
	return n.forced || n.End == m.ForceAt() && n.answer == ""
}

// split shares total children among the paths. Each gets at least one.
func (m *Machine) split(total int, paths []*node) []int {
	if m.options.DivergencePolicy == evenSplit {
		shares := slices.Repeat([]int{total / len(paths)}, len(paths))
		shares[len(paths)-1] += total % len(paths)
		return shares
	}
	scores := make([]float64, len(paths))
	for i, n := range paths {
		scores[i] = m.score(n)
	}
	shares := apportion(total-len(paths), softmax(scores, m.options.LogprobDivTemperature))
	for i := range shares {
		shares[i]++
	}
	return shares
}

// score is higher for a path that the divergence policy wants to branch more.
func (m *Machine) score(n *node) float64 {
	switch m.options.DivergencePolicy {
	case lowPathSum:
		return -n.sum
	case highPathSum:
		return n.sum
	case lowPathMean:
		return -n.sum / float64(n.length())
	case highPathMean:
		return n.sum / float64(n.length())
	case lowNodeMean:
		return -n.meanLogprob()
	default:
		return n.meanLogprob()
	}
}

// meanLogprob is the mean over the node's own sampled tokens.
func (n *node) meanLogprob() float64 { return sampledMean(n.segment.Logprobs, n.segment.Mask) }

// apportion splits total in proportion to weights that sum to 1, by the largest
// remainders. A tie goes to the earlier weight.
func apportion(total int, weights []float64) []int {
	shares := make([]int, len(weights))
	remainders := make([]float64, len(weights))
	order := make([]int, len(weights))
	left := total
	for i, weight := range weights {
		whole, remainder := math.Modf(float64(weight * float64(total)))
		shares[i], remainders[i], order[i] = int(whole), remainder, i
		left -= shares[i]
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(remainders[b], remainders[a]) })
	for _, i := range order[:left] {
		shares[i]++
	}
	return shares
}
