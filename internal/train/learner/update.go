package learner

import (
	"cmp"
	"context"
	"io"
	"math"

	"treepo/internal/device"
	"treepo/internal/model/runner"
)

// An Update is a learner with exclusive use of the device, for backward passes and optimizer steps. Defer its Release.
type Update struct {
	*runner.Lease
	ctx     context.Context
	learner *Learner
	last    *sweep // of Backward
}

// BeginUpdate lets the engine's requests finish, and holds new ones back until the update is released.
// If the actor has taken any step, they then run on the next version of the weights.
// A gradient that no step has used is dropped.
func (l *Learner) BeginUpdate(ctx context.Context) (*Update, error) {
	u, err := l.ResumeUpdate(ctx)
	if err != nil {
		return nil, err
	}
	if l.aliasesKV {
		// Gradients share the KV cache's memory, so zero what decoding left there.
		u.KVOverwritten()
		l.pending = true
	}
	if l.pending {
		if err := u.DropGradient(); err != nil {
			u.Release(&err)
			return nil, err
		}
	}
	return u, nil
}

// ResumeUpdate is BeginUpdate for a learner of a [Pool], whose gradient lasts from one update to the next.
func (l *Learner) ResumeUpdate(ctx context.Context) (*Update, error) {
	lease, err := l.acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &Update{Lease: lease, ctx: ctx, learner: l}, nil
}

// HasGradient reports whether there has been a backward pass since the last step.
func (u *Update) HasGradient() bool { return u.learner.pending }

// DropGradient zeroes the gradient.
func (u *Update) DropGradient() error {
	u.learner.pending = false
	return u.learner.optimizer.Reset(device.Gradient)
}

// Score is [Learner.Score], on the weights as the steps so far have left them.
func (u *Update) Score(trees []Tree, temperature float64, each func(Token)) error {
	return u.learner.score(u.ctx, trees, temperature, each)
}

// Backward adds the gradient of a loss on the trees. Each distinct prefix is computed once, so the
// loss of a token that several trajectories share is the sum of theirs.
func (u *Update) Backward(trees []Tree, temperature float64, loss Loss) error {
	l := u.learner
	s, err := l.newSweep(trees, temperature)
	if err != nil {
		return err
	}
	l.pending, u.last = true, s
	lossGrads := func(first int, results []device.SampleResult) []device.LossGrad {
		l.grads = l.grads[:0]
		for i := range results {
			var grad device.LossGrad
			s.expand(s.queries[first+i], s.record(&results[i]), func(t Token) {
				dLogprob, dEntropy := loss(t)
				grad.Logprob, grad.Entropy = grad.Logprob+dLogprob, grad.Entropy+dEntropy
			})
			l.grads = append(l.grads, grad)
		}
		return l.grads
	}
	return s.eachRound(u.ctx, func(batch *device.Batch, ranks int) (err error) {
		l.pass.StageDone = func(stage int) { l.optimizer.Reduce(stage, ranks) }
		if batch != nil {
			err = l.pass.ForwardBackward(l.weights, batch, lossGrads)
		}
		for stage := 0; batch == nil && stage < l.optimizer.Stages(); stage++ {
			l.pass.StageDone(stage)
		}
		_, failure := l.optimizer.Wait()
		return cmp.Or(err, failure)
	})
}

// EachToken calls each for every token of the last Backward, whichever rank computed it. The order depends only on the
// trees and the options.
func (u *Update) EachToken(each func(Token)) error { return u.last.eachToken(each) }

// Tokens counts what the last Backward computed on all ranks: the prompts, and each distinct prefix not skipped.
// An opening that a micro-batch's prompts share counts once.
func (u *Update) Tokens() (count int) {
	for _, t := range u.last.trees {
		if len(t.Nodes) > 0 {
			count += len(t.Prompt)
		}
		for _, n := range t.Nodes {
			count += len(n.Tokens)
		}
	}
	for _, pieces := range u.last.batches {
		shared := sharedRows(u.last.trees, pieces)
		for _, p := range pieces[1:] {
			if p.nodes[0] == 0 { // a tree's later pieces have not been counted with a prompt
				count -= shared
			}
		}
	}
	return count
}

// WriteGradient writes the gradient so far as safetensors, under the weights' names.
func (u *Update) WriteGradient(w io.Writer) error {
	return u.learner.weights.Write(w, u.learner.optimizer, device.Gradient)
}

// Gradient returns the gradient so far, in an order that is the same each time.
func (u *Update) Gradient() ([]float32, error) {
	return u.learner.weights.Values(u.learner.optimizer, device.Gradient)
}

// AdamW holds the hyperparameters of a step. The gradient is first clipped to an L2 norm of Clip.
type AdamW struct {
	Rate, Beta1, Beta2, WeightDecay, Clip float64
	Epsilon                               float64 // 0 takes 1e-8
}

// An Outcome describes a step.
type Outcome struct {
	Norm    float64 // of the gradient, before clipping
	Skipped bool    // Norm is not finite, so the step was skipped
	Changed float64 // the fraction of the served bf16 weights that the step changed
}

// Step takes an optimizer step, and zeroes the gradient.
func (u *Update) Step(a AdamW) (Outcome, error) {
	l := u.learner
	norm, err := l.optimizer.GradientNorm()
	if err != nil {
		return Outcome{}, err
	}
	if math.IsNaN(norm) || math.IsInf(norm, 0) {
		return Outcome{Norm: norm, Skipped: true}, u.DropGradient()
	}
	l.pending = false
	l.steps++
	l.changed(u.Lease)
	changed, err := l.optimizer.Step(device.Step{
		Rate: a.Rate, Beta1: a.Beta1, Beta2: a.Beta2, Epsilon: cmp.Or(a.Epsilon, 1e-8), WeightDecay: a.WeightDecay,
		GradientScale: min(1, a.Clip/(norm+1e-6)), Count: l.steps,
	})
	return Outcome{Norm: norm, Changed: float64(changed) / float64(l.elements)}, err
}
