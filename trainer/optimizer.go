package trainer

import (
	"context"
	"slices"

	"treepo/internal/train/learner"
	"treepo/sampling"
	"treepo/trainer/config"
)

// An optimizer is one role's part in one step.
type optimizer struct {
	learner.AdamW
	role    string // as the metrics name it
	step    int
	console *console
}

// optimizer takes the number of steps that have updated the role.
func (t *Trainer) optimizer(role string, o config.Optim, clip float64, step, done int) optimizer {
	adamW := learner.AdamW{Rate: o.Schedule(t.steps).At(done), Beta1: o.Betas[0], Beta2: o.Betas[1], Epsilon: o.Eps, WeightDecay: o.WeightDecay, Clip: clip}
	return optimizer{adamW, role, step, t.console}
}

// run takes a step on each of so many mini-batches, whose gradient backward adds. It records
// the means of their figures.
func (o optimizer) run(ctx context.Context, role *learner.Learner, miniBatch int, m metrics, backward func(u *learner.Update, i int) (metrics, error)) (err error) {
	m[o.role+"/lr"], m[o.role+"/skipped_updates"] = o.Rate, 0
	u, err := role.BeginUpdate(ctx)
	if err != nil {
		return err
	}
	defer u.Release(&err)
	sums := metrics{}
	for i := range miniBatch {
		figures, err := backward(u, i)
		if err != nil {
			return err
		}
		outcome, err := u.Step(o.AdamW)
		if err != nil {
			return err
		}
		if outcome.Skipped {
			m[o.role+"/skipped_updates"]++
			o.console.notef("step %d: the %s's gradient of mini-batch %d is not finite, so its update was skipped; if this goes on, lower the learning rate", o.step, o.role, i+1)
		}
		sums.add(figures)
		sums.add(metrics{o.role + "/grad_norm": outcome.Norm, o.role + "/weights_changed": outcome.Changed})
	}
	for name, sum := range sums {
		m[name] = sum / float64(miniBatch)
	}
	return nil
}

// miniBatches returns mini-batches of whole groups, for so many passes over the batch.
func miniBatches(b batch, order sampling.Key, passes, size int, shuffled bool) (miniBatch []batch) {
	for pass := range passes {
		groups := slices.Clone(b)
		if shuffled {
			shuffleSlice(order.Child(pass), groups)
		}
		miniBatch = slices.AppendSeq(miniBatch, slices.Chunk(groups, size))
	}
	return miniBatch
}
