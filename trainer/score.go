package trainer

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"treepo/engine"
	"treepo/sampling"
	"treepo/tree"
)

// sample grows a tree for each prompt, and scores each by its rule while the others still grow.
// It returns once the last has grown; scored then waits for the rewards.
func (c *collector) sample(
	ctx context.Context, prompts []*prompt, shape tree.Options, params sampling.Params,
) (b batch, scored func() error) {
	ctx, fail := context.WithCancelCause(ctx)
	var scoring sync.WaitGroup
	scored = func() error {
		defer fail(nil)
		scoring.Wait()
		return context.Cause(ctx)
	}
	request := engine.RolloutRequest{Tree: shape, Sampling: params, SumPiSquared: c.config.UsesSumPiSquared()}
	for _, p := range prompts {
		request.Prompts = append(request.Prompts, p.ids)
	}
	b = make(batch, len(prompts))
	err := c.source.rollout(ctx, request, func(r engine.Rollout) {
		g := newGroup(prompts[r.Index], r)
		b[r.Index] = g
		scoring.Go(func() {
			if err := c.applyRule(ctx, g); err != nil {
				fail(err)
			}
		})
	})
	if err != nil {
		fail(err)
	}
	return b, scored
}

func (c *collector) applyRule(ctx context.Context, g *group) error {
	if !g.prompt.ruled {
		return nil
	}
	results, err := c.scorer.Score(ctx, g.prompt.task, g.tree.Texts()...)
	if err != nil {
		return fmt.Errorf("%s: %w", g.prompt.where, err)
	}
	for i, v := range results {
		r := &g.trajectories[i]
		r.result, r.score = v, v.Score
		r.early = v.PerToken(r.ResponseMask, func(n int) int { return len(c.tokenizer.Decode(r.TokenIDs[:n], true)) })
	}
	return nil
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
