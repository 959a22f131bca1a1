package trainer

import (
	"fmt"
	"slices"

	"treepo/internal/train/learner"
	"treepo/internal/train/report"
	"treepo/sampling"
	"treepo/trainer/config"
)

// An optimizer takes one role's AdamW steps in one training step, and keeps the means of their figures.
type optimizer struct {
	learner.AdamW
	role    string // as the metrics name it
	console *report.Console
	prefix  string // of a notice

	taken, skipped int
	sums, counts   metrics // a mini-batch may lack a figure
}

// newOptimizer takes the number of training steps that have updated the role.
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

// step follows the gradient of a mini-batch, whose loss gave these figures.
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

// miniBatches returns mini-batches of whole groups, for so many passes over the batch.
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
