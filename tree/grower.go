package tree

import (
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

// NewGrower takes options that [Options.Resolve] gave. The key decides all of the tree's randomness.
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
	s.Newest = len(s.Paths)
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
	case f.Path != Prompt && paths[f.Path].Mask[f.At] == 0:
		return fmt.Errorf("the growth policy asks for %+v, but that token is a tool's, and cannot be drawn", f)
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

// Unscored returns the last round's paths as trajectories. They have no node ids, since later paths may split nodes.
func (g *Grower) Unscored() (all []Trajectory) {
	for _, p := range g.state.Paths[g.state.Newest:] {
		t := p.trajectory([]int{})
		if answer := g.state.Options.answerIn(p.Text); answer != "" {
			t.Answer = &answer
		}
		all = append(all, t)
	}
	return all
}

// Tree returns the tree of a grower that is done. Trajectory i is path i.
func (g *Grower) Tree() Tree {
	paths := make([]Segment, len(g.state.Paths))
	for i, p := range g.state.Paths {
		paths[i] = p.Segment
	}
	t := Join(paths)
	for i, p := range paths {
		if answer := g.state.Options.answerIn(p.Text); answer != "" {
			t.Trajectories[i].Answer = &answer
		}
	}
	return t
}
