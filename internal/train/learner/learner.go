// Package learner runs the roles of training on an engine's device: it takes trees of tokens
// forward and backward, each node once, and takes AdamW steps. The actor's go straight into the
// weights that the engine reads. It knows no reward and no loss, only the loss gradients that it is given.
package learner

import (
	"context"
	"math"

	"treepo/engine"
	"treepo/internal/device"
	"treepo/internal/model"
	"treepo/internal/model/runner"
	"treepo/internal/model/safetensors"
	"treepo/sampling"
)

// A Learner is one role: a model, and unless it is frozen its optimizer. It lives as long as its
// engine, and is not safe for concurrent use.
type Learner struct {
	engine  *engine.Engine
	dir     string
	config  *model.Config
	weights *model.Weights
	served  bool // they are the engine's
	lora    *model.LoRA

	rows       int
	pass       *model.Pass
	parameters []device.Parameter
	elements   int64 // in them
	steps      int   // that AdamW has taken
	aliasesKV  bool  // the pass and the gradients live in the engine's cache, as those of other roles do

	packer packer
	grads  []device.LossGrad
}

// New makes the actor. It starts from the engine's folder, at the precision that the weights have there.
func New(ctx context.Context, e *engine.Engine, o Options) (*Learner, error) {
	l := &Learner{engine: e, served: true, lora: o.LoRA}
	return l, e.Lend(ctx, func(p *runner.Policy) error {
		l.dir, l.config, l.weights = p.Dir, p.Config, p.Weights
		if o.LoRA != nil {
			p.Version++
			if err := p.Weights.Adapt(ctx, p.Device, o.LoRA, max(p.StepRows, o.rows(p.Device.Sizes()))); err != nil {
				return err
			}
		}
		return l.prepare(ctx, p, o)
	})
}

// Load makes another role, from a folder and its config. Unless that has a scalar head, it
// takes the engine's vocabulary.
func Load(ctx context.Context, e *engine.Engine, dir string, c *model.Config, o Options) (*Learner, error) {
	l := &Learner{engine: e, dir: dir, config: c}
	return l, e.Lend(ctx, func(p *runner.Policy) (err error) {
		if l.weights, err = model.Load(ctx, p.Device, c, dir); err != nil {
			return err
		}
		return l.prepare(ctx, p, o)
	})
}

// Base returns the actor without its adapters, frozen. It takes no memory.
func (l *Learner) Base() *Learner {
	return &Learner{engine: l.engine, config: l.config, weights: l.weights.Base(), rows: l.rows, pass: l.pass, aliasesKV: l.aliasesKV}
}

// Headless reports whether the folder lacked the scalar head. Unless the role is frozen, that has been drawn.
func (l *Learner) Headless() bool { return l.weights.Headless() }

func (l *Learner) prepare(ctx context.Context, p *runner.Policy, o Options) (err error) {
	d := p.Device
	p.Trained.Store(true)
	l.rows, l.aliasesKV = o.rows(d.Sizes()), d.AliasKV(p.Cache)
	defer d.AliasKV(nil)
	p.CacheSpoilt = l.aliasesKV
	if l.pass, err = model.NewPass(d, l.config, p.Vocabulary, l.rows, o.keep()); err != nil || o.Frozen {
		return err
	}
	l.parameters, l.elements = l.weights.Parameters()
	for _, parameter := range l.parameters {
		if err := d.Train(parameter, o.Offload); err != nil {
			return err
		}
	}
	l.weights.Initialize(d, o.Seed)
	if l.lora != nil {
		return l.weights.ReadAdapters(ctx, d, device.Master)
	}
	checkpoint, err := safetensors.OpenFolder(l.dir)
	if err != nil {
		return err
	}
	defer checkpoint.Close()
	return l.weights.Read(ctx, d, checkpoint, device.Master)
}

// A Token is a token of a node, and what a forward pass made of it at the given
// temperature. Where the logits are not finite, its figures are NaN.
type Token struct {
	Tree, Node, Index int
	Logprob, Entropy  float32
	Value             float32 // in their place, a scalar head's output at the position before the token
}

// A Loss returns its derivatives in a token's log-prob, or its value, and in its entropy. It is
// called once for each token of each node, in an order that depends on the trees and the options alone.
type Loss func(Token) (dLogprob, dEntropy float64)

// eachBatch packs the trees into one micro-batch after another.
func (l *Learner) eachBatch(ctx context.Context, p *runner.Policy, trees []Tree, temperature float64, run func(*device.Batch) error) error {
	batches, err := plan(trees, l.rows)
	if err != nil {
		return err
	}
	known := p.Tokenizer.Has
	if l.config.Scalar { // it may have a tokenizer of its own
		known = func(id int32) bool { return id >= 0 && int(id) < l.config.Vocabulary }
	}
	for _, t := range trees {
		err := sampling.CheckIDs("prompt", t.Prompt, known)
		for i := 0; err == nil && i < len(t.Nodes); i++ {
			err = sampling.CheckIDs("response", t.Nodes[i].Tokens, known)
		}
		if err != nil {
			return err
		}
	}
	for _, pieces := range batches {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := run(l.packer.pack(trees, pieces, temperature)); err != nil {
			return err
		}
	}
	return nil
}

func (l *Learner) token(request int, d *device.SampleResult) Token {
	t := l.packer.tokens[request]
	if l.config.Scalar {
		t.Value = d.Logprob
	} else if t.Logprob, t.Entropy = d.Logprob, d.Entropy; d.Fault != device.NoFault {
		t.Logprob, t.Entropy = float32(math.NaN()), float32(math.NaN())
	}
	return t
}

// Score runs the trees forward, and gives each the tokens of their nodes.
func (l *Learner) Score(ctx context.Context, trees []Tree, temperature float64, each func(Token)) error {
	return l.engine.Lend(ctx, func(p *runner.Policy) error { return l.score(ctx, p, trees, temperature, each) })
}

func (l *Learner) score(ctx context.Context, p *runner.Policy, trees []Tree, temperature float64, each func(Token)) error {
	p.CacheSpoilt = l.aliasesKV
	return l.eachBatch(ctx, p, trees, temperature, func(batch *device.Batch) error {
		return l.pass.Score(l.weights, batch, func(first int, results []device.SampleResult) {
			for i := range results {
				each(l.token(first+i, &results[i]))
			}
		})
	})
}
