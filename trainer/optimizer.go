package trainer

import (
	"context"
	"slices"

	"treepo/internal/train/learner"
	"treepo/internal/train/report"
	"treepo/sampling"
	"treepo/trainer/config"
)

// An optimizer takes one role's AdamW steps within one training step.
type optimizer struct {
	learner.AdamW
	role    string // as the metrics name it
	step    int
	console *report.Console
}

// newOptimizer returns a role's optimizer for a step. done counts the earlier steps that updated the role.
func (r *roles) newOptimizer(role string, o config.Optim, clip float64, step, done int) optimizer {
	return optimizer{role: role, step: step, console: r.console, AdamW: learner.AdamW{
		Rate: o.Schedule(r.steps).At(done), Beta1: o.Betas[0], Beta2: o.Betas[1], Epsilon: o.Eps,
		WeightDecay: o.WeightDecay, Clip: clip,
	}}
}

// update takes an AdamW step for each mini-batch, while the engine's requests wait. gradient adds the gradient of
// mini-batch i and returns its metrics, whose means over the mini-batches go to m.
func (o optimizer) update(
	ctx context.Context, role *learner.Learner, miniBatches int, m metrics,
	gradient func(u *learner.Update, i int) (metrics, error),
) (err error) {
	u, err := role.BeginUpdate(ctx)
	if err != nil {
		return err
	}
	defer u.Release(&err)
	m[o.role+"/lr"], m[o.role+"/skipped_updates"] = o.Rate, 0
	stats := summary{}
	for i := range miniBatches {
		figures, err := gradient(u, i)
		if err != nil {
			return err
		}
		outcome, err := u.Step(o.AdamW)
		if err != nil {
			return err
		}
		if outcome.Skipped {
			m[o.role+"/skipped_updates"]++
			o.console.Notef("step %d: the %s's gradient of mini-batch %d is not finite, so its update was skipped; "+
				"if this goes on, lower the learning rate", o.step, o.role, i+1)
		}
		figures[o.role+"/grad_norm"], figures[o.role+"/weights_changed"] = outcome.Norm, outcome.Changed
		for name, value := range figures {
			stats.of(name).add(value)
			m[name] = stats[name].mean()
		}
	}
	return nil
}

// backward adds the gradient of a loss, which also adds each token's terms to the sums that it is given. The backward
// pass sees only this rank's tokens, so it runs on a scratch copy, and sums then gets the tokens of all ranks.
func backward[Sums any](
	u *learner.Update, trees []learner.Tree, temperature float64, sums *Sums,
	loss func(*Sums, learner.Token) (dLogprob, dEntropy float64),
) error {
	scratch := *sums
	err := u.Backward(trees, temperature, func(t learner.Token) (float64, float64) { return loss(&scratch, t) })
	if err != nil {
		return err
	}
	return u.EachToken(func(t learner.Token) { loss(sums, t) })
}

// miniBatches cuts the batch into mini-batches of size whole groups, once for each pass (PPO epoch).
func miniBatches(b batch, order sampling.Key, passes, size int, shuffled bool) (all []batch) {
	for pass := range passes {
		groups := slices.Clone(b)
		if shuffled {
			shuffleSlice(order.Child(pass), groups)
		}
		all = slices.AppendSeq(all, slices.Chunk(groups, size))
	}
	return all
}
