package trainer

import (
	"context"
	"errors"
	"math"

	"treepo/internal/data/runfolder"
)

// GradientNoise samples so many batches at the actor's present weights, and returns the variance
// of their gradients over the squared length of their mean. That ranks estimators, whatever the
// scale of their advantages; it is +Inf if the batches are too few to tell the mean from 0.
// It holds two copies of the gradient. PRIME's reward model goes on learning, so call it after Run.
func (t *Trainer) GradientNoise(ctx context.Context, batches int) (float64, error) {
	if batches < 2 || t.config.Trainer.ValOnly {
		return 0, errors.New("the gradient's noise needs two batches or more, and a run that trains")
	}
	var sum []float64
	squares, next := 0.0, t.state
	for range batches {
		next.Step++
		gradient, err := sampleGradient(ctx, t.collector, t.roles, &next)
		if err != nil {
			return 0, err
		}
		sum = append(sum, make([]float64, len(gradient)-len(sum))...)
		for i, g := range gradient {
			sum[i], squares = sum[i]+float64(g), squares+float64(float64(g)*float64(g))
		}
	}
	n, mean := float64(batches), 0.0
	for _, s := range sum {
		mean += float64(s / n * s / n)
	}
	variance := (squares - float64(n*mean)) / (n - 1)
	if signal := mean - variance/n; signal > 0 { // a sample's mean is longer than the true one by that much
		return variance / signal, nil
	}
	return math.Inf(1), nil
}

func sampleGradient(ctx context.Context, c *collector, r *roles, next *runfolder.State) (_ []float32, err error) {
	b, err := c.collect(ctx, next, metrics{})
	if err != nil {
		return nil, err
	}
	if err := r.computeAdvantages(ctx, b, next, metrics{}); err != nil {
		return nil, err
	}
	if err := r.computeProcessRewards(ctx, b, next.Step, metrics{}); err != nil {
		return nil, err
	}
	u, err := r.actor.BeginUpdate(ctx)
	if err != nil {
		return nil, err
	}
	defer u.Release(&err)
	if _, err := r.backward(u, b, false); err != nil {
		return nil, err
	}
	return u.Gradient()
}
