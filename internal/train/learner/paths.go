package learner

import (
	"context"
	"slices"
)

// A Path is a response and its prompt.
type Path struct{ Prompt, Response []int32 }

// A Forest is a list of paths as trees, with a node for each response. Neighbours with one prompt share a tree.
type Forest struct {
	Trees []Tree
	paths [][]int // by tree and node
}

// NewForest arranges paths as trees. An empty response has no node.
func NewForest(paths []Path) *Forest {
	f := new(Forest)
	for i, p := range paths {
		if i == 0 || !slices.Equal(p.Prompt, paths[i-1].Prompt) {
			f.Trees, f.paths = append(f.Trees, Tree{Prompt: p.Prompt}), append(f.paths, nil)
		}
		if len(p.Response) > 0 {
			last := len(f.Trees) - 1
			f.Trees[last].Nodes = append(f.Trees[last].Nodes, Node{Parent: -1, Tokens: p.Response})
			f.paths[last] = append(f.paths[last], i)
		}
	}
	return f
}

// PathOf returns the number of the path that a token belongs to. The token's Index is its position in the response.
func (f *Forest) PathOf(t Token) int { return f.paths[t.Tree][t.Node] }

// Classify returns a scalar head's output at the last token of each sequence. None may be empty.
func (l *Learner) Classify(ctx context.Context, sequences [][]int32) ([]float32, error) {
	paths, outputs := make([]Path, len(sequences)), make([]float32, len(sequences))
	for i, ids := range sequences {
		paths[i] = Path{ids[:1], slices.Concat(ids[1:], []int32{0})} // a token's value is that of the row before it
	}
	f := NewForest(paths)
	return outputs, l.Score(ctx, f.Trees, 1, func(t Token) {
		if i := f.PathOf(t); t.Index == len(paths[i].Response)-1 {
			outputs[i] = t.Value
		}
	})
}
