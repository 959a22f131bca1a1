package trainer

import (
	"fmt"
	"slices"

	"treepo/internal/train/learner"
	"treepo/internal/train/report"
	"treepo/sampling"
	"treepo/trainer/config"
)

// An optimizer takes one role's AdamW steps within one training step, and averages their metrics.
type optimizer struct {
	learner.AdamW
	role    string // as the metrics name it
	console *report.Console
	prefix  string // of a notice

	taken, skipped int
	sums, counts   metrics // counted by name, since a mini-batch may lack a metric
}

// newOptimizer returns a role's optimizer for a step. done counts the earlier steps that updated the role.
func (r *roles) newOptimizer(role string, o config.Optim, clip float64, step, done int) *optimizer {
	adamW := learner.AdamW{
		Rate: o.Schedule(r.steps).At(done), Beta1: o.Betas[0], Beta2: o.Betas[1], Epsilon: o.Eps,
		WeightDecay: o.WeightDecay, Clip: clip,
	}
	return &optimizer{
		AdamW: adamW, role: role, console: r.console, prefix: fmt.Sprint("step ", step),
		sums: metrics{}, counts: metrics{},
	}
}

// step applies the accumulated gradient of a mini-batch, and records the metrics of its loss.
func (o *optimizer) step(u *learner.Update, figures metrics) error {
	outcome, err := u.Step(o.AdamW)
	if err != nil {
		return err
	}
	o.taken++
	if outcome.Skipped {
		o.skipped++
		o.console.Notef("%s: the %s's gradient of mini-batch %d is not finite, so its update was skipped; "+
			"if this goes on, lower the learning rate", o.prefix, o.role, o.taken)
	}
	figures[o.role+"/grad_norm"], figures[o.role+"/weights_changed"] = outcome.Norm, outcome.Changed
	for name, value := range figures {
		o.sums[name] += value
		o.counts[name]++
	}
	return nil
}

func (o *optimizer) report(m metrics) {
	m[o.role+"/lr"], m[o.role+"/skipped_updates"] = o.Rate, float64(o.skipped)
	for name, sum := range o.sums {
		m[name] = sum / o.counts[name]
	}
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
