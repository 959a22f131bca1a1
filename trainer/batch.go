package trainer

import (
	"cmp"
	"context"
	"slices"

	"treepo/internal/rollout"
	"treepo/internal/train/learner"
	"treepo/trainer/advantage"
	"treepo/trainer/config"
	"treepo/trainer/objective"
	"treepo/trainer/reward"
	"treepo/tree"
)

// A batch is the groups of a step, or some of them.
type batch []*group

// A group is the tree of one drawn prompt, and what the step learns about it.
// Plain samples are a tree of depth one.
type group struct {
	grown        *rollout.Group
	prompt       rollout.Prompt // with the ids that the tree follows
	tree         tree.Tree
	nodes        []node // indexed as tree.Nodes
	trajectories []trajectory

	youngest, oldest int // updates since its last tokens were drawn, and since its first
}

type node struct {
	start        int           // the position of its first token in a response
	trajectories []*trajectory // those that pass through it
	ref          []float32     // the reference policy's log-probs; nil until they are computed
	values       []float32     // the critic's, likewise
	teacher      []float32     // the teacher's log-probs, likewise
	masks        [][]uint32    // the ids that constrained decoding allowed at each token; or nil
}

type trajectory struct {
	*tree.Trajectory
	result       reward.Result
	score        float64   // result.Score, minus the overlong penalty
	acc          float64   // result.Acc
	early        []float64 // the shares of score that go to earlier tokens; or nil
	tokenRewards []float64 // each token's reward from the KL penalty or from PRIME; or nil

	extra bool // see [rollout.Response.Extra]

	// The rollout correction sets these; each may be nil.
	logRatios  []float64 // the corrected policy's log-probs minus the sampler's
	importance []float64 // each token's importance weight
	kept       []int32   // ResponseMask, with 0 on the tokens that rejection sampling drops

	advantages, returns []float64
	weight              float64 // of each of its tokens in the current mini-batch's loss
	meanLogRatio        float64 // of its sampled tokens, from the rollout to that mini-batch; for GSPO
}

func newBatch(groups []rollout.Group) batch {
	b := make(batch, len(groups))
	for i := range groups {
		b[i] = newGroup(&groups[i])
	}
	return b
}

// newGroup copies the log-probs, since a step may replace them while an earlier state of the run keeps from.
func newGroup(from *rollout.Group) *group {
	t := tree.Tree{Nodes: slices.Clone(from.Tree.Nodes), Trajectories: slices.Clone(from.Tree.Trajectories)}
	g := &group{
		grown: from, prompt: *from.Prompt, tree: t, nodes: make([]node, len(t.Nodes)),
		trajectories: make([]trajectory, len(t.Trajectories)),
	}
	g.prompt.IDs = from.PromptIDs()
	for id := range t.Nodes {
		t.Nodes[id].Logprobs = slices.Clone(t.Nodes[id].Logprobs)
	}
	for i, response := range from.Responses {
		r, position := &g.trajectories[i], 0
		r.Trajectory, r.result, r.extra = &t.Trajectories[i], response.Result, response.Extra
		r.score, r.acc, r.Logprobs = response.Score, response.Result.Acc, slices.Clone(r.Logprobs)
		for _, id := range r.NodeIDs {
			n := &g.nodes[id]
			n.start, n.trajectories = position, append(n.trajectories, r)
			position += len(t.Nodes[id].TokenIDs)
		}
	}
	return g
}

// masksOf joins the grammar masks of the nodes on a response's path. It returns nil if no node has any.
func (g *group) masksOf(r *trajectory) (masks [][]uint32) {
	for _, id := range r.NodeIDs {
		if n := &g.nodes[id]; n.masks != nil {
			masks = append(masks, make([][]uint32, len(r.TokenIDs)-len(masks))...)
			copy(masks[n.start:], n.masks)
		}
	}
	return masks
}

// reward returns the response's total reward: its score plus its token rewards.
func (r *trajectory) reward() float64 {
	sum := r.score
	for _, paid := range r.tokenRewards {
		sum += paid
	}
	return sum
}

func (b batch) trajectories() []*trajectory {
	var all []*trajectory
	for _, g := range b {
		for i := range g.trajectories {
			all = append(all, &g.trajectories[i])
		}
	}
	return all
}

// trees returns the batch as a role's forward pass takes it: each node once.
func (b batch) trees() []learner.Tree {
	trees := make([]learner.Tree, len(b))
	for i, g := range b {
		trees[i] = learner.Tree{Prompt: g.prompt.IDs, Nodes: make([]learner.Node, len(g.nodes))}
		for id, n := range g.tree.Nodes {
			trees[i].Nodes[id] = learner.Node{Parent: -1, Tokens: n.TokenIDs, Masks: g.nodes[id].masks}
			if n.Parent != nil {
				trees[i].Nodes[id].Parent = *n.Parent
			}
		}
	}
	return trees
}

// along concatenates the per-token values that of gives for each node on a response's path.
func along[T float32 | float64](r *trajectory, of func(node int) []float32) (joined []T) {
	if len(r.NodeIDs) == 0 || of(r.NodeIDs[0]) == nil {
		return nil
	}
	joined = make([]T, 0, len(r.TokenIDs))
	for _, id := range r.NodeIDs {
		for _, value := range of(id) {
			joined = append(joined, T(value))
		}
	}
	return joined
}

// sampled returns a token's node, or nil if the token was forced.
func (b batch) sampled(t learner.Token) *node {
	if g := b[t.Tree]; g.tree.Nodes[t.Node].ResponseMask[t.Index] != 0 {
		return &g.nodes[t.Node]
	}
	return nil
}

// annotate runs a role forward over the batch, unless the role is nil, and times that as a phase. It stores each
// token's log-prob, or a critic's value, in the list of the token's node.
func (b batch) annotate(
	ctx context.Context, role *learner.Learner, temperature float64, m metrics, phase string,
	list func(*node) *[]float32,
) error {
	if role == nil || len(b) == 0 {
		return nil
	}
	defer m.time(phase)()
	for _, g := range b {
		for id := range g.nodes {
			*list(&g.nodes[id]) = make([]float32, len(g.tree.Nodes[id].TokenIDs))
		}
	}
	return role.Score(ctx, b.trees(), temperature, func(t learner.Token) {
		(*list(&b[t.Tree].nodes[t.Node]))[t.Index] = cmp.Or(t.Value, t.Logprob) // a role gives only one
	})
}

// weigh gives each response of a mini-batch its weight in a loss, whose loss_agg_mode is mode. As in verl, what the
// rollout correction has rejected still counts among the batch's tokens and responses, but not in a response's mean.
func (b batch) weigh(c *config.Config, mode string) error {
	responses := b.trajectories()
	masks := make([][]int32, len(responses))
	for i, r := range responses {
		masks[i] = r.ResponseMask
	}
	count := func(mask []int32) (tokens float64) {
		for _, m := range mask {
			tokens += oneIf(m != 0)
		}
		return tokens
	}
	weights, err := c.LossWeights(mode, masks)
	for i, weight := range weights {
		r := responses[i]
		r.weight = weight
		if r.kept != nil && mode == "seq-mean-token-mean" {
			r.weight *= count(r.ResponseMask) / max(count(r.kept), 1)
		}
	}
	return err
}

// penalize gives each token its KL penalty, and returns each response's mean KL.
func (b batch) penalize(p *objective.Penalty) []float64 {
	var means []float64
	for _, g := range b {
		for i := range g.trajectories {
			r := &g.trajectories[i]
			ref := along[float32](r, func(id int) []float32 { return g.nodes[id].ref })
			paid, mean := p.Rewards(r.Logprobs, ref, r.ResponseMask)
			r.tokenRewards, means = paid, append(means, mean)
		}
	}
	b.rankLostLast() // a failed episode is short, so its KL penalty is small
	return means
}

// rankLostLast lowers the whole reward of each lost response to its [rollout.Floors], whatever the penalties.
func (b batch) rankLostLast() {
	floors := rollout.Floors{}
	for _, g := range b {
		for _, r := range g.trajectories {
			if !r.result.Lost {
				floors.Add(g.prompt.Task.DataSource, r.reward())
			}
		}
	}
	for _, g := range b {
		for i := range g.trajectories {
			if r := &g.trajectories[i]; r.result.Lost {
				onTheWay := r.reward() - r.score
				r.score, r.early = min(r.score, floors.Of(g.prompt.Task.DataSource)-onTheWay), nil
			}
		}
	}
}

// inputs returns the batch as an estimator takes it.
func (b batch) inputs(estimator string) (inputs []advantage.Response) {
	for i, g := range b {
		for _, r := range g.trajectories {
			in := advantage.FromTree(i, g.tree, r.Trajectory, r.score)
			in.TokenRewards = r.tokenRewards
			if estimator == "prime" {
				in.Score = r.acc
			} else {
				in.PayEarly(r.early)
			}
			in.Values = along[float64](&r, func(id int) []float32 { return g.nodes[id].values })
			in.SumPiSquared = along[float64](&r, func(id int) []float32 { return g.tree.Nodes[id].SumPiSquared })
			inputs = append(inputs, in)
		}
	}
	return inputs
}

// estimate sets the advantages. Where an estimator gives a response one number, an episode that has branched counts
// once in the baseline, by its last trajectory, and its other trajectories get the same advantage, as in verl.
func (b batch) estimate(o advantage.Options) error {
	once := slices.Contains([]string{"grpo", "grpo_vectorized", "rloo", "rloo_vectorized"}, o.Estimator)
	all := b.trajectories()
	var counted []advantage.Response
	for i, in := range b.inputs(o.Estimator) {
		if !once || !all[i].extra {
			counted = append(counted, in)
		}
	}
	result, err := advantage.Estimate(counted, o)
	if err != nil {
		return err
	}
	next := 0
	for _, r := range all {
		r.advantages, r.returns = result.Advantages[next], result.Returns[next]
		if !once || !r.extra {
			next++
			continue
		}
		shared := r.advantages[len(r.advantages)-1] // an episode's trajectory ends in a sampled token
		r.advantages = make([]float64, len(r.ResponseMask))
		for t, mask := range r.ResponseMask {
			r.advantages[t] = shared * float64(mask)
		}
		r.returns = r.advantages
	}
	return nil
}

func (b batch) varianceProxies(gradNorm float64) map[string]float64 {
	var advantages [][]float64
	for _, r := range b.trajectories() {
		advantages = append(advantages, r.advantages)
	}
	return advantage.VarianceProxies(b.inputs(""), advantages, gradNorm)
}
