package learner

import (
	"context"
	"slices"
)

// A Path is a response and its prompt.
type Path struct{ Prompt, Response []int32 }

// A Forest is any paths as trees. Neighbours with one prompt share a tree, and there whatever
// beginnings they have in common.
type Forest struct {
	Trees  []Tree
	places [][]place // by tree and node
}

type place struct {
	start int   // the position of the node's first token in a response
	paths []int // those that pass through it
}

// Share finds what paths have in common.
func Share(paths []Path) *Forest {
	f := new(Forest)
	for from, to := 0, 1; from < len(paths); from, to = to, to+1 {
		members := []int{from}
		for ; to < len(paths) && slices.Equal(paths[to].Prompt, paths[from].Prompt); to++ {
			members = append(members, to)
		}
		f.Trees, f.places = append(f.Trees, Tree{Prompt: paths[from].Prompt}), append(f.places, nil)
		f.branch(paths, members, -1, 0)
	}
	return f
}

// branch adds to the last tree the nodes of some paths that agree before a position.
func (f *Forest) branch(paths []Path, members []int, parent, start int) {
	t, places := &f.Trees[len(f.Trees)-1], &f.places[len(f.Trees)-1]
	members = slices.DeleteFunc(slices.Clone(members), func(i int) bool { return len(paths[i].Response) == start })
	for len(members) > 0 {
		lead := paths[members[0]].Response
		var same, others []int
		end := len(lead)
		for _, i := range members {
			at := start
			for at < min(end, len(paths[i].Response)) && paths[i].Response[at] == lead[at] {
				at++
			}
			if at == start {
				others = append(others, i)
			} else {
				same, end = append(same, i), at
			}
		}
		t.Nodes = append(t.Nodes, Node{Parent: parent, Tokens: lead[start:end]})
		*places = append(*places, place{start, same})
		f.branch(paths, same, len(t.Nodes)-1, end)
		members = others
	}
}

// At returns a token's position in the responses that have it, and the numbers of those.
func (f *Forest) At(t Token) (position int, paths []int) {
	p := f.places[t.Tree][t.Node]
	return p.start + t.Index, p.paths
}

// Classify returns a scalar head's output at the last token of each sequence. None may be empty.
func (l *Learner) Classify(ctx context.Context, sequences [][]int32) ([]float32, error) {
	paths, outputs := make([]Path, len(sequences)), make([]float32, len(sequences))
	for i, ids := range sequences {
		paths[i] = Path{ids[:1], slices.Concat(ids[1:], []int32{0})} // a token's value is that of the row before it
	}
	f := Share(paths)
	return outputs, l.Score(ctx, f.Trees, 1, func(t Token) {
		position, through := f.At(t)
		for _, i := range through {
			if position == len(paths[i].Response)-1 {
				outputs[i] = t.Value
			}
		}
	})
}
