// Package learner runs the roles of training on a runner's device: it takes trees of tokens
// forward and backward, each node once, and takes AdamW steps. The actor's go straight into the
// weights that the engine reads. It knows no reward and no loss, only the loss gradients that it is given.
package learner

import (
	"context"

	"treepo/internal/device"
	"treepo/internal/device/parallel"
	"treepo/internal/model"
	"treepo/internal/model/runner"
	"treepo/internal/sys/collective"
)

// A Learner is one role: a model, and unless it is frozen its optimizer. It lives as long as its
// runner, and is not safe for concurrent use. With several ranks, each makes the same calls with the same trees.
type Learner struct {
	runner  *runner.Runner
	dir     string
	config  *model.Config
	weights *model.Weights
	served  bool // they are the engine's
	lora    *model.LoRA
	start   *model.Weights // under LoRA, the policy before training

	limit     int // rows in a micro-batch
	pass      *model.Pass
	group     collective.Group
	optimizer *parallel.ZeRO // nil if the role is frozen
	elements  int64          // that it trains
	steps     int            // that AdamW has taken
	aliasesKV bool           // the pass and the gradients live in the engine's cache, as those of other roles do

	pending bool // the gradient is not zero

	packer packer
	grads  []device.LossGrad
}

// New makes the actor. It starts from the engine's folder, at the precision that the weights have there.
func New(ctx context.Context, r *runner.Runner, o Options) (_ *Learner, err error) {
	lease, err := r.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer lease.Release(&err)
	l := &Learner{runner: r, dir: r.Dir, config: r.Config, weights: lease.Weights(), served: true, lora: o.LoRA}
	if o.LoRA != nil {
		lease.WeightsChanged()
		d := lease.Device()
		if err := l.weights.Adapt(ctx, d, o.LoRA, max(r.StepRows(), o.rows(d.Sizes()))); err != nil {
			return nil, err
		}
		l.start = l.weights.Base()
	}
	if o.KeepStart {
		l.start, err = l.weights.WithStartingAdapters(ctx, lease.Device())
		if err != nil {
			return nil, err
		}
	}
	return l, l.prepare(ctx, lease, o)
}

// Load makes another role, from a folder and its config. Unless that has a scalar head, it
// takes the actor's vocabulary.
func Load(ctx context.Context, r *runner.Runner, dir string, c *model.Config, o Options) (_ *Learner, err error) {
	lease, err := r.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer lease.Release(&err)
	lease.Device().Offload(o.OffloadWeights)
	weights, err := model.Load(ctx, lease.Device(), c, dir)
	lease.Device().Offload(false)
	if err != nil {
		return nil, err
	}
	l := &Learner{runner: r, dir: dir, config: c, weights: weights}
	return l, l.prepare(ctx, lease, o)
}

// Start returns a LoRA actor as it was before training, frozen: the base weights, which it shares, and with
// [Options.KeepStart] the adapters that it was given.
func (l *Learner) Start() *Learner {
	return &Learner{
		runner: l.runner, config: l.config, weights: l.start, limit: l.limit, pass: l.pass,
		aliasesKV: l.aliasesKV, group: l.group,
	}
}

// Trained returns the number of weights that the role trains.
func (l *Learner) Trained() int64 { return l.elements }

// Headless reports whether the folder lacked the scalar head. Unless the role is frozen, that has been drawn.
func (l *Learner) Headless() bool { return l.weights.Headless() }

// A Token is a token of a node, and what a forward pass made of it at the given
// temperature. Where the logits are not finite, its figures are NaN.
type Token struct {
	Tree, Node, Index int
	Logprob, Entropy  float32
	Value             float32 // in their place, a scalar head's output at the position before the token
}

// A Loss returns its derivatives in a token's log-prob, or its value, and in its entropy. It is
// called once for each token that this rank computes, so sums belong in [Update.EachToken].
type Loss func(Token) (dLogprob, dEntropy float64)

// Score runs the trees forward, and gives each the tokens of their nodes.
func (l *Learner) Score(ctx context.Context, trees []Tree, temperature float64, each func(Token)) (err error) {
	lease, err := l.runner.Acquire(ctx)
	if err != nil {
		return err
	}
	defer lease.Release(&err)
	if l.aliasesKV {
		lease.KVOverwritten()
	}
	return l.score(ctx, trees, temperature, each)
}

func (l *Learner) score(ctx context.Context, trees []Tree, temperature float64, each func(Token)) error {
	s, err := l.newSweep(trees, temperature)
	if err != nil {
		return err
	}
	err = s.eachRound(ctx, func(batch *device.Batch, _ int) error {
		if batch == nil {
			return nil
		}
		return l.pass.Score(l.weights, batch, func(first int, results []device.SampleResult) {
			for i := range results {
				s.record(first+i, &results[i])
			}
		})
	})
	if err != nil {
		return err
	}
	return s.eachToken(each)
}
