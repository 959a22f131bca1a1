package tree

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"treepo/sampling"
)

// A Grower grows one tree by a [Policy], a round of whole paths at a time. It is not safe for concurrent use.
//
// The caller generates a [Segment] for each branch of Next, with its TextEnds, and hands it to Finish.
// A branch's ID is the index of its path, and so is its Parent.
type Grower struct {
	policy Policy
	state  State
	root   sampling.Key

	round   []Branch
	rounds  int
	pending int // of the round's branches
}

// NewGrower takes options that [Options.ResolveFor] gave. The key decides all of the tree's randomness.
func NewGrower(resolved Options, policy Policy, key sampling.Key) *Grower {
	return &Grower{policy: policy, state: State{Options: resolved}, root: key}
}

// Next returns the next round, or nil if the tree is done. rewards are those of the last round's paths, or nil.
// It fails if the policy asks for what cannot be.
func (g *Grower) Next(rewards []float64) ([]Branch, error) {
	s := &g.state
	s.Rewards = append(s.Rewards, rewards...)
	g.round = nil
	if g.Full() {
		return nil, nil
	}
	s.Key = g.root.Round(g.rounds)
	g.rounds++
	for _, f := range g.policy.Grow(*s) {
		if err := f.check(s.Paths, s.Left()-len(g.round)); err != nil {
			return nil, err
		}
		for range f.Rows {
			id := len(s.Paths) + len(g.round)
			g.round = append(g.round, Branch{
				ID: id, Parent: f.Path, Start: f.At, End: s.Options.Budget(), Key: g.root.Child(id), Split: f.Split,
			})
		}
	}
	if len(s.Paths)+len(g.round) == 0 {
		return nil, errors.New("the growth policy starts no path; fork from the prompt in its first round")
	}
	s.Paths = append(s.Paths, make([]Path, len(g.round))...)
	g.pending = len(g.round)
	return g.round, nil
}

func (f Fork) check(paths []Path, left int) error {
	switch {
	case f.Rows < 1 || f.Rows > left:
		return fmt.Errorf("the growth policy asks for %+v, but the tree has room for 1 to %d rows", f, left)
	case f.Path < Prompt || f.Path >= len(paths):
		return fmt.Errorf("the growth policy asks for %+v, but only %d paths have ended", f, len(paths))
	case f.Path == Prompt && f.At != 0, f.Path != Prompt && (f.At < 0 || f.At >= len(paths[f.Path].TokenIDs)):
		return fmt.Errorf("the growth policy asks for %+v, but that has no token there", f)
	}
	return nil
}

// Full reports whether the tree has started all the paths that it may have, so that none will be forked.
func (g *Grower) Full() bool { return g.state.Left() == 0 }

// Finish takes a copy of a branch's segment, in any order, and reports whether it was the last of its round.
func (g *Grower) Finish(b Branch, s Segment) (last bool) {
	var from Segment
	textKept := 0
	if b.Start > 0 {
		from = g.state.Paths[b.Parent].Segment
		textKept = int(from.TextEnds[b.Start-1])
	}
	s.TokenIDs = slices.Concat(from.TokenIDs[:b.Start], s.TokenIDs)
	s.Mask = slices.Concat(from.Mask[:b.Start], s.Mask)
	s.Logprobs = slices.Concat(from.Logprobs[:b.Start], s.Logprobs)
	s.Entropy = slices.Concat(from.Entropy[:b.Start], s.Entropy)
	if s.SumPiSquared != nil {
		s.SumPiSquared = slices.Concat(from.SumPiSquared[:b.Start], s.SumPiSquared)
	}
	s.Text = from.Text[:textKept] + s.Text
	s.TextEnds = slices.Concat(from.TextEnds[:b.Start], s.TextEnds)
	for i := b.Start; i < len(s.TextEnds); i++ {
		s.TextEnds[i] += int32(textKept)
	}
	g.state.Paths[b.ID] = Path{s, b.Start}
	g.pending--
	return g.pending == 0
}

// Texts returns those of the last round's paths, as their trajectories will have them.
func (g *Grower) Texts() []string {
	texts := make([]string, len(g.round))
	for i, b := range g.round {
		p := &g.state.Paths[b.ID]
		texts[i] = p.shown(p.Text)
	}
	return texts
}

// Tree returns the tree of a grower that is done. A node ends where its paths differ, so it has any length.
// Trajectory i is path i.
func (g *Grower) Tree() Tree {
	paths := g.state.Paths
	t := Tree{Trajectories: make([]Trajectory, len(paths))}
	all := make([]int, len(paths))
	for i := range all {
		all[i] = i
	}
	g.addChildren(&t, nil, all, 0)
	return t
}

// addChildren adds the nodes below some, for the paths that pass through those and so agree before start.
func (g *Grower) addChildren(t *Tree, above, members []int, start int) {
	paths := g.state.Paths
	for _, same := range byToken(paths, members, start) {
		lead := &paths[same[0]]
		end := len(lead.TokenIDs)
		for _, i := range same[1:] {
			at := start
			for at < end && paths[i].TokenIDs[at] == lead.TokenIDs[at] { // equal paths end alike, so none is shorter
				at++
			}
			end = at
		}
		n := lead.node(start, end)
		n.ID, n.Depth = len(t.Nodes), len(above)+1
		if len(above) > 0 {
			n.Parent = new(above[len(above)-1])
		}
		t.Nodes = append(t.Nodes, n)
		ids := append(slices.Clip(above), n.ID)
		if end < len(lead.TokenIDs) {
			g.addChildren(t, ids, same, end)
			continue
		}
		for _, i := range same {
			t.Trajectories[i] = g.trajectory(t.Nodes, ids, &paths[i])
		}
	}
}

// byToken divides paths by their token at a position, in the order in which the tokens first appear.
func byToken(paths []Path, members []int, position int) (parts [][]int) {
	places := map[int32]int{}
	for _, i := range members {
		token := paths[i].TokenIDs[position]
		if _, seen := places[token]; !seen {
			places[token] = len(parts)
			parts = append(parts, nil)
		}
		parts[places[token]] = append(parts[places[token]], i)
	}
	return parts
}

// node returns the tokens at the positions [start, end).
func (p *Path) node(start, end int) Node {
	n := Node{
		TokenIDs: p.TokenIDs[start:end:end], Logprobs: p.Logprobs[start:end:end],
		Entropy: p.Entropy[start:end:end], ResponseMask: p.Mask[start:end:end],
	}
	if p.SumPiSquared != nil {
		n.SumPiSquared = p.SumPiSquared[start:end:end]
	}
	n.Text = p.Text[:p.TextEnds[end-1]]
	if start > 0 {
		n.Text = n.Text[p.TextEnds[start-1]:]
	}
	if end == len(p.TokenIDs) {
		n.Text = p.shown(n.Text)
	}
	return n
}

func (g *Grower) trajectory(nodes []Node, ids []int, p *Path) Trajectory {
	t := Trajectory{
		NodeIDs: slices.Clone(ids), TokenIDs: slices.Clone(p.TokenIDs), ResponseMask: slices.Clone(p.Mask),
		Entropy: float32(sampledMean(p.Entropy, p.Mask)), Text: p.shown(p.Text), FinishReason: cmp.Or(p.End, Length),
	}
	for _, id := range ids { // they are the path's own too, unless the weights changed while it grew
		t.Logprobs = append(t.Logprobs, nodes[id].Logprobs...)
	}
	if answer := g.state.Options.answerIn(p.Text); answer != "" {
		t.Answer = &answer
	}
	return t
}
