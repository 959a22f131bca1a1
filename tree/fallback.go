package tree

import (
	"cmp"
	"math"
	"slices"
)

// The values of FallbackTrajPolicy.
const (
	finishedFirst       = "finished_first"
	finishedFirstStrict = "finished_first_strict"
	longerFirst         = "longer_first"
	randomAll           = "random_all"
	endedWell           = "soft_boxed_and_eos"
	longAnswersPrefix   = "boxed_ge_window_"
)

// The values of FallbackPolicy.
const (
	forkAtRandom       = "random"
	forkAtLowestToken  = "min_logprob_token"
	forkAtUnlikelyNode = "block"
	forkAtLikelyNode   = "inverse_block"
	forkAtPrompt       = "from_start"
	fillFromPrompt     = "no_fallback"
)

// fallBack starts new paths in a tree whose paths have all ended, too few of them.
func (p *treePO) fallBack(leaves []*node, random *rng) (all []Fork) {
	room := p.options.MaxWidth - len(leaves)
	if p.options.FallbackPolicy == fillFromPrompt {
		return []Fork{{Path: Prompt, Rows: room}}
	}
	var candidates []*node
	if p.options.FallbackPolicy != forkAtPrompt {
		candidates = p.candidates(leaves, random)
	}
	if len(candidates) == 0 {
		return []Fork{{Path: Prompt, Rows: min(p.stepWidth(random), room)}}
	}
	for _, leaf := range candidates {
		parent := p.forkPoint(leaf, random).parent
		count := min(p.stepWidth(random), room)
		all = append(all, parent.fork(count))
		room -= count
		if room == 0 {
			break
		}
	}
	return all
}

// candidates returns the finished paths to fork, in order.
func (p *treePO) candidates(leaves []*node, random *rng) []*node {
	leaves = slices.Clone(leaves)
	switch policy := p.options.FallbackTrajPolicy; policy {
	case finishedFirst:
		return random.shuffle(leaves, (*node).merit)
	case finishedFirstStrict:
		slices.SortStableFunc(leaves, func(a, b *node) int { return cmp.Compare(b.merit(), a.merit()) })
		return leaves
	case longerFirst:
		return random.shuffle(leaves, (*node).length)
	case randomAll:
	case endedWell:
		leaves = slices.DeleteFunc(leaves, func(n *node) bool {
			return n.reason != Answer && n.reason != EOS && n.reason != Stop
		})
	default:
		segments, _ := parseLongAnswers(policy)
		leaves = slices.DeleteFunc(leaves, func(n *node) bool {
			return n.reason != Answer || n.length()/p.options.MaxTokenPerStep < segments
		})
	}
	return random.shuffle(leaves, func(*node) int { return 1 })
}

// merit weighs a finished path by how it ended.
func (n *node) merit() int {
	switch n.reason {
	case Answer:
		return 7
	case EOS, Stop:
		return 5
	case MaxDepth:
		return 4
	case Length:
		return 3
	default:
		return 2
	}
}

// forkPoint returns the node of a finished path that gets new siblings.
func (p *treePO) forkPoint(leaf *node, random *rng) *node {
	nodes := leaf.path()
	if leaf.forced {
		// A later fork would branch a forced path.
		nodes = slices.DeleteFunc(nodes, func(n *node) bool { return n.Start >= p.options.forceAt() })
	}
	if window := p.options.MaxFallbackWindow; window != unset {
		nodes = nodes[max(0, len(nodes)-window):]
	}
	switch p.options.FallbackPolicy {
	case forkAtRandom:
		return nodes[random.between(0, len(nodes)-1)]
	case forkAtLowestToken:
		return slices.MinFunc(nodes, func(a, b *node) int { return cmp.Compare(a.lowestLogprob(), b.lowestLogprob()) })
	}
	scores := make([]float64, len(nodes))
	for i, n := range nodes {
		scores[i] = n.meanLogprob()
		if p.options.FallbackPolicy == forkAtUnlikelyNode {
			scores[i] = -scores[i]
		}
	}
	return nodes[random.pick(softmax(scores, 1))]
}

// lowestLogprob is the least among the node's own sampled tokens.
func (n *node) lowestLogprob() float32 {
	lowest := float32(math.Inf(1))
	for i, logprob := range n.segment.Logprobs {
		if n.segment.Mask[i] != 0 {
			lowest = min(lowest, logprob)
		}
	}
	return lowest
}
