package trainer

import (
	"cmp"
	"context"
	"maps"
	"math"

	"treepo/internal/train/learner"
	"treepo/trainer/objective"
)

// updateActor takes an optimizer step on each mini-batch. When it returns, the engine serves the new weights.
func (r *roles) updateActor(ctx context.Context, b batch, step int, m metrics) error {
	defer m.time("update_actor")()
	actor := &r.config.ActorRolloutRef.Actor
	o := r.newOptimizer("actor", actor.Optim, actor.GradClip, step, step-max(r.config.Trainer.CriticWarmup, 1))
	order := stream(*cmp.Or(actor.DataLoaderSeed, &r.config.Trainer.Seed), streamMiniBatch, step)
	minis := miniBatches(b, order, actor.PPOEpochs, actor.PPOMiniBatchSize, actor.Shuffle)
	return o.update(ctx, r.actor, len(minis), m, func(u *learner.Update, i int) (metrics, error) {
		l, err := r.actorGradient(u, minis[i], i > 0)
		if err != nil {
			return nil, err
		}
		if i == 0 && l.trained > 0 { // later mini-batches run on other weights than the rollout
			m["training/rollout_probs_diff_max"], m["training/rollout_probs_diff_mean"] = l.gap.max, l.gap.mean()
		}
		m["perf/trained_tokens"] += float64(l.trained)
		figures := l.policy.Metrics(&l.totals)
		maps.Copy(figures, l.corrected)
		if l.distillation != nil {
			figures["distillation/loss"] = l.distilled
		}
		return figures, nil
	})
}

// actorGradient adds a mini-batch's gradient. moved says that the weights may have changed since the rollout.
func (r *roles) actorGradient(u *learner.Update, mini batch, moved bool) (*loss, error) {
	l, trees := &loss{mini: mini, policy: r.config.Policy(), distillation: r.config.Distillation.Loss()}, mini.trees()
	// GSPO needs a whole response's importance ratio before its first token's gradient, which costs a forward pass.
	// That ratio is exactly 1 until the weights move, except under bypass_mode, whose correction needs it as well.
	bypass, correction := r.config.Algorithm.RolloutCorrection.BypassMode, r.config.Correction()
	corrects := bypass && !correction.IsZero()
	if corrects || (moved || bypass) && l.policy.Surrogate == objective.GSPO {
		if err := mini.measureRatios(u, trees, temperature(r.config)); err != nil {
			return l, err
		}
	}
	if corrects {
		l.corrected = mini.correct(correction)
	}
	if err := mini.weigh(r.config, r.config.ActorRolloutRef.Actor.LossAggMode); err != nil {
		return l, err
	}
	if l.policy.KLCoef == 0 && l.policy.EntropyCoeff == 0 && l.distillation == nil {
		l.skipIdle(trees)
	}
	if err := backward(u, trees, temperature(r.config), l, (*loss).at); err != nil {
		return l, err
	}
	l.trained = u.Tokens()
	return l, nil
}

// skipIdle leaves out of the pass each token that has only advantages of 0 from there on, since it has no gradient.
// Its entropy, as the sampler saw it, still counts in the metrics.
func (l *loss) skipIdle(trees []learner.Tree) {
	for i, g := range l.mini {
		for id, n := range g.nodes {
			computed, entropies := &trees[i].Nodes[id], g.tree.Nodes[id].Entropy
			needed := min(n.lastCredited()+1-n.start, len(computed.Tokens))
			if needed == 0 {
				computed.Skip = true
			} else {
				computed.Tokens = computed.Tokens[:needed]
			}
			for at := needed; at < len(entropies); at++ {
				for _, r := range n.trajectories {
					if r.lossMask()[n.start+at] != 0 {
						l.policy.AddIdle(&l.totals, objective.Token{Entropy: float64(entropies[at]), Weight: r.weight})
					}
				}
			}
		}
	}
}

// lastCredited returns the last position, in or below a node, that has an advantage; or else the one before the node.
func (n *node) lastCredited() int {
	last := n.start - 1
	for _, r := range n.trajectories {
		at := len(r.advantages) - 1
		for at > last && r.advantages[at] == 0 {
			at--
		}
		last = max(last, at)
	}
	return last
}

// measureRatios sets each response's log-ratios of the present weights to its old log-probs, and their mean.
func (b batch) measureRatios(u *learner.Update, trees []learner.Tree, temperature float64) error {
	ratios := map[*trajectory]*runningStats{}
	for _, r := range b.trajectories() {
		ratios[r] = new(runningStats)
	}
	b.clearRatios()
	err := u.Score(trees, temperature, func(token learner.Token) {
		if n := b.sampled(token); n != nil {
			at := n.start + token.Index
			for _, r := range n.trajectories {
				r.logRatios[at] = float64(token.Logprob) - float64(r.Logprobs[at])
				ratios[r].add(r.logRatios[at])
			}
		}
	})
	for r, s := range ratios {
		r.meanLogRatio = s.mean()
	}
	return err
}

// A loss is the actor's objective on one mini-batch.
type loss struct {
	mini    batch
	policy  objective.Policy
	totals  objective.Totals
	trained int          // tokens computed: each distinct prefix and prompt once
	gap     runningStats // between the sampler's and the trainer's probability of each token

	corrected    metrics                 // the rollout correction's metrics, under bypass_mode
	distillation *objective.Distillation // or nil
	distilled    float64                 // the distillation loss so far
}

// at returns the loss's derivatives at a token of a node: the sum of the terms
// of the responses that share it, each with its own advantage and clip.
func (l *loss) at(token learner.Token) (dLogprob, dEntropy float64) {
	n, sampled := l.mini.sampled(token), &l.mini[token.Tree].tree.Nodes[token.Node]
	if n == nil {
		return 0, 0
	}
	term := objective.Token{
		Logprob: float64(token.Logprob), Entropy: float64(token.Entropy),
		OldLogprob: float64(sampled.Logprobs[token.Index]),
	}
	if n.ref != nil {
		term.RefLogprob = float64(n.ref[token.Index])
	}
	gap := math.Abs(math.Exp(term.Logprob) - math.Exp(term.OldLogprob))
	at := n.start + token.Index
	for _, r := range n.trajectories {
		if r.kept != nil && r.kept[at] == 0 {
			continue
		}
		term.Advantage = r.advantages[at]
		if r.importance != nil { // scaling the advantage scales every surrogate alike
			term.Advantage *= r.importance[at]
		}
		term.Weight = r.weight
		term.MeanLogRatio = r.meanLogRatio
		dl, de := l.policy.Add(&l.totals, term)
		if d := l.distillation; d != nil {
			value, slope := d.At(term, float64(n.teacher[token.Index]))
			if d.Alone {
				dl, de = 0, 0
			}
			l.distilled, dl = l.distilled+value, dl+slope
		}
		dLogprob, dEntropy = dLogprob+dl, dEntropy+de
		l.gap.add(gap)
	}
	return dLogprob, dEntropy
}
