package engine

import (
	"treepo/sampling"
	"treepo/tree"
)

// RepeatLimits bound the tokens that trajectories share with earlier trajectories. Shared tokens cost no computation,
// but each trajectory stores them, so a small request could otherwise ask for any amount of memory.
// A limit of 0 is none.
type RepeatLimits struct {
	InTree, InRequest int
}

// countForks counts the tokens that the branches of a new round take over from their parents.
func (g *group) countForks(round []tree.Branch) {
	for _, b := range round {
		if from := g.forks[b.Parent]; b.Start == len(from.path.response()) && !from.continued {
			from.continued = true // a node's first child only makes its trajectory longer
		} else {
			g.countRepeats(b.Start)
		}
	}
}

// countRepeats counts repeated tokens as they arise, so that a request fails before it has taken the memory.
func (g *group) countRepeats(tokens int) {
	req := g.request
	g.repeated += tokens
	req.repeated += tokens
	switch limits := req.repeatLimits; {
	case req.ended():
	case limits.InTree > 0 && g.repeated > limits.InTree:
		req.fail(sampling.Invalid("max_width", "gives a tree whose trajectories repeat over %d tokens; lower it",
			limits.InTree))
	case limits.InRequest == 0 || req.repeated <= limits.InRequest:
	case req.answers != nil:
		req.fail(sampling.Invalid("n", "gives equal answers that repeat over %d tokens; lower it, or split the batch",
			limits.InRequest))
	default:
		req.fail(sampling.Invalid("prompt", "gives trees whose trajectories repeat over %d tokens; "+
			"split the batch, or set stream", limits.InRequest))
	}
}
