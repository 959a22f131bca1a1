package trainer

import (
	"context"
	"errors"

	"treepo/trainer/agent"
	"treepo/trainer/reward"
	"treepo/tree"
)

// growers returns how many ranks grow trees, and which of them this one is, or -1. Under tensor parallelism that is
// the first of each group. Replicas take their prompts from rank 0.
func (c *collector) growers() (count, own int) {
	p := c.peers
	switch {
	case c.replicas != nil:
		if p.Rank > 0 {
			return 1, -1
		}
		return 1, 0
	case p.samplers.Rank > 0:
		return p.Size / p.samplers.Size, -1
	}
	return p.Size / p.samplers.Size, p.Rank / p.samplers.Size
}

// A sentGroup is a group as its rank has grown and scored it.
type sentGroup struct {
	Index        int
	PromptIDs    []int32 // an agent's function may have changed them
	Tree         tree.Tree
	Trajectories []sentTrajectory
	Tools        agent.Counts
	Excluded     []string
	Masks        [][]uint32 // each once, after a nil one
	NodeMasks    [][]int32  // each token's place among those
}

type sentTrajectory struct {
	Result  reward.Result
	Score   float64
	Early   []float64
	Outcome *agent.Outcome // without its Lost
	Lost    string
	Extra   bool
}

func (g *group) send(index int) sentGroup {
	s := sentGroup{
		Index: index, PromptIDs: g.prompt.ids, Tree: g.tree, Tools: g.tools, Excluded: g.excluded,
		Masks: [][]uint32{nil},
	}
	for _, r := range g.trajectories {
		sent := sentTrajectory{Result: r.result, Score: r.score, Early: r.early, Extra: r.extra}
		if r.outcome != nil {
			sent.Outcome = new(*r.outcome)
			sent.Outcome.Lost = nil
		}
		if r.outcome != nil && r.outcome.Lost != nil {
			sent.Lost = r.outcome.Lost.Error()
		}
		s.Trajectories = append(s.Trajectories, sent)
	}
	places := map[*uint32]int32{}
	for _, n := range g.nodes {
		var own []int32
		for _, mask := range n.masks {
			if len(mask) == 0 {
				own = append(own, 0)
				continue
			}
			if places[&mask[0]] == 0 {
				places[&mask[0]], s.Masks = int32(len(s.Masks)), append(s.Masks, mask)
			}
			own = append(own, places[&mask[0]])
		}
		s.NodeMasks = append(s.NodeMasks, own)
	}
	return s
}

func (s sentGroup) receive(p prompt) *group {
	p.ids = s.PromptIDs
	g := newGroup(&p, s.Tree)
	g.tools, g.excluded = s.Tools, s.Excluded
	for i, sent := range s.Trajectories {
		r := &g.trajectories[i]
		r.result, r.score, r.early, r.outcome, r.extra = sent.Result, sent.Score, sent.Early, sent.Outcome, sent.Extra
		if sent.Lost != "" {
			r.outcome.Lost = errors.New(sent.Lost)
		}
	}
	for id, places := range s.NodeMasks {
		for _, place := range places {
			g.nodes[id].masks = append(g.nodes[id].masks, s.Masks[place])
		}
	}
	return g
}

// A share is the groups of one rank.
type share struct {
	Groups   []sentGroup
	SameBits bool
}

// shareGroups fills the places of b that other ranks have grown and scored. It takes this rank's failure.
func (c *collector) shareGroups(b batch, prompts []*prompt, failure error) error {
	own := share{SameBits: c.source.sameBits()}
	for i := 0; failure == nil && c.peers.Size > 1 && i < len(b); i++ {
		if b[i] != nil {
			own.Groups = append(own.Groups, b[i].send(i))
		}
	}
	all, err := gather(c.peers, c.peers.Group, own, failure)
	if err != nil {
		return err
	}
	c.sameBits = all[0].SameBits
	for _, other := range all {
		for _, s := range other.Groups {
			if b[s.Index] == nil {
				b[s.Index] = s.receive(*prompts[s.Index])
			}
		}
	}
	return nil
}

// sampling runs this rank's rollouts. Under tensor parallelism, the others of its group follow its steps meanwhile.
func (c *collector) sampling(ctx context.Context, rollouts func()) error {
	if c.peers.samplers.Size == 1 {
		rollouts()
		return nil
	}
	return c.roles.runner.WithFollowers(context.WithoutCancel(ctx), rollouts)
}
