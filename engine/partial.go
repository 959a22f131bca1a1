package engine

import (
	"math"
	"slices"

	"treepo/internal/device"
	"treepo/sampling"
	"treepo/tree"
)

// Partial rollouts. A tree pauses after a number of tokens, never after a time, so where it pauses depends on nothing
// but the tree. To resume, its branches take their earlier draws as if the device had just made them.

// progress is a group's part in that. Its clock counts the tokens drawn in this request: the branches of a round
// draw side by side, and a round starts when the last has ended.
type progress struct {
	partial    tree.Partial // grows as branches end
	roundStart int          // on the clock
	clock      int          // when the latest branch ended
	paused     bool         // some branch has
	running    int          // branches of the round that have neither ended nor paused
	rewarded   int          // paths whose rewards the policy has
}

// resume gives each group the tree that it goes on from, and with it that tree's seed.
func (req *request) resume(trees []tree.Partial, hasToken func(int32) bool) error {
	if len(trees) != len(req.groups) {
		return sampling.Invalid("resume", "has %d trees for %d prompts; give one for each", len(trees), len(req.groups))
	}
	for i, p := range trees {
		for id, d := range p.Draws {
			n, squares := len(d.TokenIDs), 0
			if req.rules.sample.SumSquares {
				squares = n
			}
			if len(d.Logprobs) != n || len(d.Entropy) != n || len(d.SumPiSquared) != squares {
				return inBatch(misfit("the lists of branch %d differ in length", id), i, len(trees))
			}
			if err := sampling.CheckIDs("resume", d.TokenIDs, hasToken); err != nil {
				return inBatch(err, i, len(trees))
			}
		}
		g := req.groups[i]
		g.seed = p.Seed
		g.partial = tree.Partial{Draws: slices.Clone(p.Draws), Rewards: slices.Clone(p.Rewards)}
	}
	return nil
}

func misfit(format string, args ...any) error {
	return sampling.Invalid("resume", "does not fit: "+format+"; send it unchanged, with its own prompt and options",
		args...)
}

func (g *group) earlier(b tree.Branch) tree.Draws {
	if b.ID < len(g.partial.Draws) {
		return g.partial.Draws[b.ID]
	}
	return tree.Draws{}
}

// replay takes a decode through its earlier draws, and returns it with the forks that they give.
func (d *decode) replay() (all []*decode, err error) {
	all = []*decode{d}
	if len(d.earlier(d.branches[0]).TokenIDs) > 0 {
		d.startPath()
	}
	var results []device.SampleResult
	for i := 0; i < len(all); i++ {
		d := all[i]
		for {
			results = d.earlierResults(results[:0])
			if len(results) == 0 {
				break
			}
			if len(results) < len(d.branches) || d.ended {
				return nil, misfit("branch %d has too few or too many tokens", d.branches[0].ID)
			}
			d.decideForce()
			var o output
			d.take(&o, results, processToken)
			all = append(all, o.forks...)
		}
	}
	return all, nil
}

// earlierResults appends the next draw of each branch that has made it.
func (d *decode) earlierResults(results []device.SampleResult) []device.SampleResult {
	at := len(d.segment.TokenIDs)
	for _, b := range d.branches {
		if e := d.earlier(b); at < len(e.TokenIDs) {
			r := device.SampleResult{Token: e.TokenIDs[at], Logprob: e.Logprobs[at], Entropy: e.Entropy[at]}
			if len(e.SumPiSquared) > 0 {
				r.SumSquares = e.SumPiSquared[at]
			}
			results = append(results, r)
		}
	}
	return results
}

// allowance returns how many tokens each branch of the round may draw before it pauses.
func (g *group) allowance() int {
	if g.request.pauseAfter == 0 {
		return math.MaxInt
	}
	return g.request.pauseAfter - g.roundStart
}

// record notes what a decode has drawn, once it has ended or paused.
func (d *decode) record() {
	g, s := d.group, &d.segment
	g.clock = max(g.clock, g.roundStart+d.gained)
	g.paused = g.paused || !d.ended
	g.running -= len(d.branches)
	if g.request.pauseAfter == 0 {
		return
	}
	for _, b := range d.branches {
		if missing := b.ID + 1 - len(g.partial.Draws); missing > 0 {
			g.partial.Draws = append(g.partial.Draws, make([]tree.Draws, missing)...)
		}
		g.partial.Draws[b.ID] = tree.Draws{
			TokenIDs: slices.Clip(s.TokenIDs), Logprobs: slices.Clip(s.Logprobs), Entropy: slices.Clip(s.Entropy),
			SumPiSquared: slices.Clip(s.SumPiSquared),
		}
	}
}

// pause ends a group whose round cannot end in this request.
func (g *group) pause() {
	g.partial.Seed = g.seed
	r := &Rollout{Index: g.index, Seed: g.seed, PromptTokenIDs: g.prompt, Partial: &g.partial}
	g.request.trees.add(RolloutEvent{Index: g.index, Rollout: r})
	g.done = true
	g.request.finishPrompt()
}
