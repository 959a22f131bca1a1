package trainer

import (
	"context"
	"slices"

	"treepo/internal/train/learner"
	"treepo/trainer/objective"
)

// computeOldLogProbs recomputes PPO's old log-probs with the actor, for the groups that were sampled on stale weights
// or on another kind of device, so that an update's first importance ratio is exactly 1. Each trajectory keeps the
// difference to the sampler's log-probs, for the rollout correction.
func (r *roles) computeOldLogProbs(ctx context.Context, b batch, sameBits bool, m metrics) error {
	b = slices.DeleteFunc(slices.Clone(b), func(g *group) bool { return sameBits && g.oldest == 0 })
	if len(b) == 0 || r.config.Algorithm.RolloutCorrection.BypassMode {
		return nil
	}
	defer m.time("old_log_prob")()
	b.clearRatios()
	var gap runningStats
	err := r.actor.Score(ctx, b.trees(), temperature(r.config), func(token learner.Token) {
		g := b[token.Tree]
		old, n := &g.tree.Nodes[token.Node].Logprobs[token.Index], &g.nodes[token.Node]
		if g.oldest == 0 {
			gap.add(float64(max(*old-token.Logprob, token.Logprob-*old)))
		}
		for _, trajectory := range n.trajectories {
			trajectory.logRatios[n.start+token.Index] = float64(token.Logprob) - float64(*old)
			trajectory.Logprobs[n.start+token.Index] = token.Logprob
		}
		*old = token.Logprob
	})
	if gap.count > 0 {
		m["training/replica_logprob_diff_max"], m["training/replica_logprob_diff_mean"] = gap.max, gap.mean()
	}
	return err
}

func (b batch) clearRatios() {
	for _, r := range b.trajectories() {
		r.logRatios = make([]float64, len(r.TokenIDs))
	}
}

// correct applies importance sampling and rejection sampling to the trajectories, and returns verl's metrics of both.
func (b batch) correct(c objective.Correction) metrics {
	all := b.trajectories()
	logRatios, masks := make([][]float64, len(all)), make([][]int32, len(all))
	for i, r := range all {
		logRatios[i], masks[i] = r.logRatios, r.ResponseMask
		if r.logRatios == nil {
			logRatios[i] = make([]float64, len(r.TokenIDs))
		}
		r.kept = c.Keep(logRatios[i], masks[i])
	}
	for i, weights := range c.Weights(logRatios, masks) {
		all[i].importance = weights
	}
	stats := summary{}
	for i, r := range all {
		for at, mask := range masks[i] {
			if mask == 0 {
				continue
			}
			stats.of("kl").add(-logRatios[i][at])
			if r.importance != nil {
				stats.of("rollout_is_mean").add(r.importance[at])
			}
			if c.Rejections != nil {
				stats.of("rollout_rs_masked_fraction").add(oneIf(r.kept[at] == 0))
			}
		}
	}
	m := metrics{}
	for name, s := range stats {
		m["rollout_corr/"+name] = s.mean()
	}
	return m
}

// lossMask has 0 on the tokens that the actor's and the critic's losses leave out.
func (r *trajectory) lossMask() []int32 {
	if r.kept != nil {
		return r.kept
	}
	return r.ResponseMask
}
