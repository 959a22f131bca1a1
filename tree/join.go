package tree

import (
	"cmp"
	"slices"
	"strings"
)

// Join returns the tree of whole responses, none of them empty, each with its TextEnds. Trajectory i is path i.
// A node ends where its paths differ, where one of them ends, and where sampled tokens meet others.
func Join(paths []Segment) Tree {
	t := Tree{Trajectories: make([]Trajectory, len(paths))}
	all := make([]int, len(paths))
	for i := range all {
		all[i] = i
	}
	t.addChildren(paths, nil, all, 0)
	return t
}

// SetText sets Text and TextEnds from the text that each token completes.
func (s *Segment) SetText(pieces []string) {
	s.Text, s.TextEnds = strings.Join(pieces, ""), make([]int32, len(pieces))
	end := 0
	for i, piece := range pieces {
		end += len(piece)
		s.TextEnds[i] = int32(end)
	}
}

// A step is what paths must agree in to share a token. Under other weights or another grammar, the log-prob differs.
type step struct {
	token, mask int32
	logprob     float32
}

func (s *Segment) step(at int) step { return step{s.TokenIDs[at], s.Mask[at], s.Logprobs[at]} }

// addChildren adds the nodes below some, for the paths that pass through those and go on from start.
func (t *Tree) addChildren(paths []Segment, above, members []int, start int) {
	for _, same := range byStep(paths, members, start) {
		lead := &paths[same[0]]
		end := len(lead.TokenIDs)
		for _, i := range same {
			at, p := start+1, &paths[i]
			for at < min(end, len(p.TokenIDs)) && p.step(at) == lead.step(at) && p.Mask[at] == p.Mask[start] {
				at++
			}
			end = at
		}
		ends := func(i int) bool { return len(paths[i].TokenIDs) == end }
		below := slices.DeleteFunc(slices.Clone(same), ends)
		n := lead.node(start, end)
		n.ID, n.Depth = len(t.Nodes), len(above)+1
		if len(above) > 0 {
			n.Parent = new(above[len(above)-1])
		}
		if len(below) == 0 {
			n.Text = lead.shown(n.Text)
		}
		t.Nodes = append(t.Nodes, n)
		ids := append(slices.Clip(above), n.ID)
		for _, i := range same {
			if ends(i) {
				t.Trajectories[i] = paths[i].trajectory(ids)
			}
		}
		t.addChildren(paths, ids, below, end)
	}
}

// byStep divides paths by their step at a position, in the order in which the steps first appear.
func byStep(paths []Segment, members []int, position int) (parts [][]int) {
	places := map[step]int{}
	for _, i := range members {
		own := paths[i].step(position)
		if _, seen := places[own]; !seen {
			places[own] = len(parts)
			parts = append(parts, nil)
		}
		parts[places[own]] = append(parts[places[own]], i)
	}
	return parts
}

// node returns the tokens at the positions [start, end).
func (s *Segment) node(start, end int) Node {
	n := Node{
		TokenIDs: s.TokenIDs[start:end:end], Logprobs: s.Logprobs[start:end:end],
		Entropy: s.Entropy[start:end:end], ResponseMask: s.Mask[start:end:end],
	}
	if s.SumPiSquared != nil {
		n.SumPiSquared = s.SumPiSquared[start:end:end]
	}
	n.Text = s.Text[:s.TextEnds[end-1]]
	if start > 0 {
		n.Text = n.Text[s.TextEnds[start-1]:]
	}
	return n
}

func (s *Segment) trajectory(nodeIDs []int) Trajectory {
	return Trajectory{
		NodeIDs: slices.Clone(nodeIDs), TokenIDs: slices.Clone(s.TokenIDs), Logprobs: slices.Clone(s.Logprobs),
		ResponseMask: slices.Clone(s.Mask), Entropy: float32(sampledMean(s.Entropy, s.Mask)),
		Text: s.shown(s.Text), FinishReason: cmp.Or(s.End, Length),
	}
}
