package trainer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"treepo/engine"
	"treepo/sampling"
	"treepo/trainer/reward"
	"treepo/tree"
)

// sampleGroups grows a tree for each prompt, and scores each by its rule while the others still grow.
// It returns once this rank's last has grown; scored then waits for the rewards, and for the other ranks' trees.
// With shareCalls, paths with identical tokens share one execution of a tool call.
func (c *collector) sampleGroups(
	ctx context.Context, prompts []*prompt, shape tree.Options, params sampling.Params, shareCalls bool,
) (b batch, scored func() error) {
	ctx, release := c.peers.local(ctx)
	b = make(batch, len(prompts))
	wait := func() error { return nil }
	err := c.sampling(ctx, func() { wait = c.sampleShare(ctx, b, prompts, shape, params, shareCalls) })
	return b, func() error {
		defer release()
		return c.shareGroups(b, prompts, cmp.Or(wait(), err))
	}
}

// sampleShare fills this rank's places in b.
func (c *collector) sampleShare(
	ctx context.Context, b batch, prompts []*prompt, shape tree.Options, params sampling.Params, shareCalls bool,
) (scored func() error) {
	ctx, fail := context.WithCancelCause(ctx)
	var scoring sync.WaitGroup
	request := engine.RolloutRequest{Tree: shape, Sampling: params, SumPiSquared: c.config.UsesSumPiSquared()}
	var episodes errgroup.Group
	var single []int // the prompts that take one turn
	var all [][]int32
	for _, p := range prompts {
		all = append(all, p.ids)
	}
	growers, own := c.growers()
	firsts := map[sampling.Key]int{} // a prompt's repeats stay together, since the engine counts them for their seeds
	for i, seed := range sampling.Seeds(params.Seed, all) {
		if c.function == nil && prompts[i].tools == nil {
			key := sampling.RootKey(0, all[i])
			firsts[key] = cmp.Or(firsts[key], len(firsts)+1)
			if (firsts[key]-1)%growers == own {
				single = append(single, i)
			}
			continue
		}
		if i%growers != own {
			continue
		}
		episodes.Go(func() (err error) {
			if c.function != nil {
				b[i], err = c.playGroup(ctx, prompts[i], request, seed)
			} else {
				b[i], err = c.growEpisodes(ctx, prompts[i], request, seed, shareCalls)
			}
			if err != nil {
				fail(err)
			}
			return err
		})
	}
	turns := request
	for _, i := range single {
		turns.Prompts = append(turns.Prompts, all[i])
	}
	known := make([][]reward.Result, len(single)) // of the first trajectories, which the growth rule has asked about
	if shape.Growth == tree.Adaptive {
		turns.Reward = func(ctx context.Context, i int, texts []string) ([]float64, error) {
			results, err := c.scoreForGrowth(ctx, prompts[single[i]], texts)
			known[i] = append(known[i], results...)
			return reward.Scores(results), err
		}
	}
	use := func(r engine.Rollout) {
		g := newGroup(prompts[single[r.Index]], r.Tree)
		b[single[r.Index]] = g
		scoring.Go(func() {
			if err := c.finish(ctx, g, known[r.Index], params); err != nil {
				fail(err)
			}
		})
	}
	if single != nil {
		if err := c.source.rollout(ctx, turns, use); err != nil {
			fail(err)
		}
	}
	_ = episodes.Wait() // each has passed its error to fail
	return func() error {
		defer fail(nil)
		scoring.Wait()
		return context.Cause(ctx)
	}
}

// finish gives a group of single turns its scores and its masks.
func (c *collector) finish(ctx context.Context, g *group, known []reward.Result, params sampling.Params) error {
	err := c.applyRule(ctx, g, known)
	for i := 0; err == nil && i < len(g.trajectories); i++ {
		err = c.replayMasks(g, i, 0, g.trajectories[i].TokenIDs, params.StructuredOutputs)
	}
	return err
}

// replayMasks gives nodes the masks under which a trajectory drew some ids, which start at a position.
func (c *collector) replayMasks(g *group, index, at int, ids []int32, o *sampling.StructuredOutputs) error {
	grammar, err := c.folder.Grammars.Compile(o)
	if grammar == nil {
		return err
	}
	masks, err := grammar.Replay(ids)
	if err != nil {
		return err
	}
	for _, id := range g.trajectories[index].NodeIDs {
		n, length := &g.nodes[id], len(g.tree.Nodes[id].TokenIDs)
		from, to := max(at, n.start), min(at+len(ids), n.start+length)
		if from < to {
			n.masks = append(n.masks, make([][]uint32, length-len(n.masks))...)
			copy(n.masks[from-n.start:], masks[from-at:to-at])
		}
	}
	return nil
}

func (c *collector) score(ctx context.Context, p *prompt, texts []string) ([]reward.Result, error) {
	results, err := c.scorer.Score(ctx, p.task, texts...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.where, err)
	}
	return results, nil
}

// scoreForGrowth answers a growth rule that asks for rewards. Under distillation a prompt may have no reward,
// and its responses then all score 0.
func (c *collector) scoreForGrowth(ctx context.Context, p *prompt, texts []string) ([]reward.Result, error) {
	if !p.ruled {
		return make([]reward.Result, len(texts)), nil
	}
	return c.score(ctx, p, texts)
}

// applyRule scores the trajectories after those whose results are known.
func (c *collector) applyRule(ctx context.Context, g *group, known []reward.Result) error {
	if !g.prompt.ruled {
		return nil
	}
	results, err := c.score(ctx, g.prompt, g.tree.Texts()[len(known):])
	if err != nil {
		return err
	}
	for i, v := range slices.Concat(known, results) {
		c.setReward(&g.trajectories[i], v)
	}
	return nil
}

func (c *collector) setReward(r *trajectory, v reward.Result) {
	r.result, r.score = v, v.Score
	r.early = v.PerToken(r.ResponseMask, func(n int) int {
		return len(c.folder.Tokenizer.Decode(r.TokenIDs[:n], true))
	})
}

// scoreUnruled asks the reward model about the groups that no rule scores.
func (c *collector) scoreUnruled(ctx context.Context, b batch) error {
	b = slices.DeleteFunc(slices.Clone(b), func(g *group) bool { return g.prompt.ruled })
	if len(b) == 0 {
		return nil
	}
	return c.roles.computeRMScores(ctx, b, metrics{})
}

// timeouts counts the responses that a reward gave up on.
func (b batch) timeouts() (count float64) {
	for _, r := range b.trajectories() {
		count += oneIf(r.result.TimedOut)
	}
	return count
}
