package trainer

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"treepo/engine"
	"treepo/sampling"
	"treepo/trainer/reward"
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
	known := make([][]reward.Result, len(prompts)) // of the first trajectories, which the growth rule has asked about
	if shape.Growth == tree.Adaptive {
		request.Reward = func(ctx context.Context, i int, texts []string) ([]float64, error) {
			results, err := c.score(ctx, prompts[i], texts)
			known[i] = append(known[i], results...)
			return reward.Scores(results), err
		}
	}
	b = make(batch, len(prompts))
	err := c.source.rollout(ctx, request, func(r engine.Rollout) {
		g := newGroup(prompts[r.Index], r)
		b[r.Index] = g
		scoring.Go(func() {
			if err := c.applyRule(ctx, g, known[r.Index]); err != nil {
				fail(err)
			}
		})
	})
	if err != nil {
		fail(err)
	}
	return b, scored
}

func (c *collector) score(ctx context.Context, p *prompt, texts []string) ([]reward.Result, error) {
	results, err := c.scorer.Score(ctx, p.task, texts...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.where, err)
	}
	return results, nil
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
