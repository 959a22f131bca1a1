package rollout

import (
	"treepo/internal/text/grammar"
	"treepo/sampling"
)

// Masks returns, for each token of each node of a whole tree, the mask of the grammar under which it was drawn, so
// that a trainer can compute the sampler's log-probs. A node that no grammar constrained has none. constraint is the
// request's, which holds for each of the model's turns; an agent function's calls have recorded their own.
func (g *Group) Masks(grammars *grammar.Compiler, constraint *sampling.StructuredOutputs) ([][][]uint32, error) {
	byNode := make([][][]uint32, len(g.Tree.Nodes))
	for i, t := range g.Tree.Trajectories {
		var masks [][]uint32
		for _, span := range g.constrainedSpans(i, constraint) {
			compiled, err := grammars.Compile(span.Constraint)
			if err != nil {
				return nil, err
			}
			own, err := compiled.Replay(t.TokenIDs[span.Start:span.End])
			if err != nil {
				return nil, err
			}
			masks = append(masks, make([][]uint32, len(t.TokenIDs)-len(masks))...)
			copy(masks[span.Start:], own)
		}
		for _, id := range t.NodeIDs {
			if masks != nil {
				n := len(g.Tree.Nodes[id].TokenIDs)
				byNode[id], masks = masks[:n:n], masks[n:]
			}
		}
	}
	return byNode, nil
}

func (g *Group) constrainedSpans(i int, constraint *sampling.StructuredOutputs) (spans []constrainedSpan) {
	if g.Agent == functionKind {
		return g.Responses[i].Outcome.Calls
	}
	if constraint.IsZero() {
		return nil
	}
	mask := g.Tree.Trajectories[i].ResponseMask
	for at, sampled := range mask {
		if sampled != 0 && (at == 0 || mask[at-1] == 0) {
			spans = append(spans, constrainedSpan{at, at, constraint})
		}
		if sampled != 0 {
			spans[len(spans)-1].End++
		}
	}
	return spans
}
