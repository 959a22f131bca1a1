package trainer

import (
	"treepo/engine"
	"treepo/internal/learner"
	"treepo/trainer/advantage"
	"treepo/trainer/objective"
	"treepo/trainer/reward"
	"treepo/tree"
)

// A batch is the groups of a step, or some of them.
type batch []*group

// A group is the tree of one drawn prompt, and what the step learns about it.
// Plain samples are a tree of depth one.
type group struct {
	prompt    *prompt
	tree      tree.Tree
	nodes     []node // indexed as tree.Nodes
	responses []response
}

type node struct {
	start     int         // the position of its first token in a response
	responses []*response // those that pass through it
	ref       []float32   // the reference policy's log-probs; nil until it is asked
}

type response struct {
	*tree.Trajectory
	verdict reward.Result
	score   float64   // the verdict's, less the overlong penalty
	kl      []float64 // what the KL penalty pays each token, or nil

	advantages, returns []float64
	weight              float64 // of each of its tokens in the current mini-batch's loss
}

func newGroup(p *prompt, r engine.Rollout) *group {
	g := &group{prompt: p, tree: r.Tree, nodes: make([]node, len(r.Nodes)), responses: make([]response, len(r.Trajectories))}
	for i := range g.responses {
		g.responses[i].Trajectory = &r.Trajectories[i]
		position := 0
		for _, id := range r.Trajectories[i].NodeIDs {
			n := &g.nodes[id]
			n.start, n.responses = position, append(n.responses, &g.responses[i])
			position += len(r.Nodes[id].TokenIDs)
		}
	}
	return g
}

// reward is what the response is paid in all.
func (r *response) reward() float64 {
	sum := r.score
	for _, paid := range r.kl {
		sum += paid
	}
	return sum
}

func (b batch) responses() []*response {
	var all []*response
	for _, g := range b {
		for i := range g.responses {
			all = append(all, &g.responses[i])
		}
	}
	return all
}

// trees returns the batch as a role's forward pass takes it: each node once.
func (b batch) trees() []learner.Tree {
	trees := make([]learner.Tree, len(b))
	for i, g := range b {
		trees[i] = learner.Tree{Prompt: g.prompt.ids, Nodes: make([]learner.Node, len(g.nodes))}
		for id, n := range g.tree.Nodes {
			trees[i].Nodes[id] = learner.Node{Parent: -1, Tokens: n.TokenIDs}
			if n.Parent != nil {
				trees[i].Nodes[id].Parent = *n.Parent
			}
		}
	}
	return trees
}

// penalize sets what p pays each token, and returns each response's mean KL.
func (b batch) penalize(p *objective.Penalty) []float64 {
	var means []float64
	var ref []float32
	for _, g := range b {
		for i := range g.responses {
			r := &g.responses[i]
			ref = ref[:0]
			for _, id := range r.NodeIDs {
				ref = append(ref, g.nodes[id].ref...)
			}
			paid, mean := p.Rewards(r.Logprobs, ref, r.ResponseMask)
			r.kl, means = paid, append(means, mean)
		}
	}
	return means
}

func (b batch) estimate(o advantage.Options) error {
	var inputs []advantage.Response
	for i, g := range b {
		for _, r := range g.responses {
			inputs = append(inputs, advantage.Response{Group: i, Score: r.score, TokenRewards: r.kl, Mask: r.ResponseMask, NodeIDs: r.NodeIDs})
		}
	}
	result, err := advantage.Estimate(inputs, o)
	if err != nil {
		return err
	}
	for i, r := range b.responses() {
		r.advantages, r.returns = result.Advantages[i], result.Returns[i]
	}
	return nil
}
