package server

import (
	"treepo/engine"
	"treepo/sampling"
)

// repeats counts, as trees grow, the tokens that their trajectories will repeat. A few cheap forks at the end of a
// long path could otherwise ask for any amount of memory.
type repeats struct {
	whole   bool // the response holds all the trees at once
	total   int
	growing map[int]*growingTree // by prompt
}

type growingTree struct {
	repeated  int
	lengths   map[int]int  // of the path to each node's end
	continued map[int]bool // the nodes that have a child
}

func (r *repeats) count(e engine.RolloutEvent) error {
	if e.Node == nil {
		delete(r.growing, e.Index)
		return nil
	}
	t := r.growing[e.Index]
	if t == nil {
		t = &growingTree{lengths: map[int]int{}, continued: map[int]bool{}}
		r.growing[e.Index] = t
	}
	parent := valueOr(e.Node.Parent, -1)
	t.lengths[e.Node.ID] = t.lengths[parent] + len(e.Node.TokenIDs)
	if t.continued[parent] {
		t.repeated, r.total = t.repeated+t.lengths[parent], r.total+t.lengths[parent]
	}
	t.continued[parent] = true
	switch {
	case t.repeated > maxRepeatedInTree:
		return sampling.Invalid("max_width", "gives a tree whose trajectories repeat over %d tokens; lower it",
			maxRepeatedInTree)
	case r.whole && r.total > maxRepeatedInResponse:
		return sampling.Invalid("prompt", "gives trees whose trajectories repeat over %d tokens; "+
			"split the batch, or set stream", maxRepeatedInResponse)
	}
	return nil
}
