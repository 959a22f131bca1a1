// Package learner changes an engine's weights: it runs trees of tokens forward and
// backward, each node once, and takes AdamW steps straight into the weights that the
// engine reads. It knows no reward and no loss, only the slopes that it is given.
package learner

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"treepo/engine"
	"treepo/internal/device"
	"treepo/internal/model"
	"treepo/internal/policy"
	"treepo/internal/safetensors"
	"treepo/sampling"
)

// Options size a learner.
type Options struct {
	MicroBatchTokens int    // the most in a micro-batch, unless one path is longer
	LongestPath      int    // prompt and response
	Recompute        bool   // keep only each layer's input for the backward pass
	Reference        string // the folder of a frozen policy, or ""
	Offload          bool   // keep the masters and the moments in the host's memory
}

// rows returns the size of a micro-batch. Room for two paths keeps a cut tree from
// repeating most of itself.
func (o Options) rows(sizes device.Sizes) int {
	return max(o.LongestPath, min(o.MicroBatchTokens, max(cmp.Or(sizes.MicroBatchRows, o.MicroBatchTokens), 2*o.LongestPath)))
}

func (o Options) keep() model.Keep {
	if o.Recompute {
		return model.KeepInputs
	}
	return model.KeepAll
}

// Memory is what training takes, in bytes, beside the engine's cache.
type Memory struct {
	Weights, Optimizer, Reference, Activations int64

	Offloadable int64 // of Optimizer
	Transient   int64 // of them all, what an update alone needs: a GPU keeps it in the cache's memory
}

// Estimate returns the memory of a learner, and of the weights that it serves.
func Estimate(c *model.Config, sizes device.Sizes, o Options) Memory {
	slot := 4 * c.Parameters()
	buffers, scratch := c.PassBytes(sizes, o.rows(sizes), o.keep())
	m := Memory{Weights: slot / 2, Optimizer: 4 * slot, Activations: buffers + scratch, Offloadable: 3 * slot, Transient: slot + buffers}
	if o.Reference != "" {
		buffers, _ = c.PassBytes(sizes, o.rows(sizes), model.KeepNothing)
		m.Reference, m.Transient = m.Weights+buffers, m.Transient+buffers
	}
	return m
}

// A Learner trains the policy of an engine, and lives as long. It is not safe for concurrent use.
type Learner struct {
	engine     *engine.Engine
	rows       int
	pass       *model.Pass
	parameters []device.Parameter
	steps      int  // that AdamW has taken
	borrows    bool // the passes and the gradients live in the engine's cache

	reference     *model.Weights
	referencePass *model.Pass

	packer packer
	slopes []device.Slope
}

// New starts from the engine's folder, at the precision that the weights have there.
func New(ctx context.Context, e *engine.Engine, o Options) (*Learner, error) {
	l := &Learner{engine: e}
	return l, e.Lend(ctx, func(p *policy.Policy) (err error) {
		l.rows, l.borrows = o.rows(p.Device.Sizes()), p.Device.Borrow(p.Cache)
		defer p.Device.Borrow(nil)
		p.CacheSpoilt = l.borrows
		if l.pass, err = model.NewPass(p.Device, p.Config, p.Vocabulary, l.rows, o.keep()); err != nil {
			return err
		}
		l.parameters = p.Weights.Parameters()
		for _, parameter := range l.parameters {
			if err := p.Device.Train(parameter, o.Offload); err != nil {
				return err
			}
		}
		checkpoint, err := safetensors.OpenFolder(p.Dir)
		if err != nil {
			return err
		}
		defer checkpoint.Close()
		if err := p.Weights.Read(ctx, p.Device, checkpoint, device.Master); err != nil || o.Reference == "" {
			return err
		}
		return l.loadReference(ctx, p, o.Reference)
	})
}

func (l *Learner) loadReference(ctx context.Context, p *policy.Policy, dir string) error {
	c, err := model.ReadConfig(dir)
	if err != nil {
		return err
	}
	if c.Vocabulary < p.Vocabulary.Size {
		return fmt.Errorf("the reference policy in %s has %d ids, and the actor's tokenizer %d; use a model with the same tokenizer", dir, c.Vocabulary, p.Vocabulary.Size)
	}
	if l.reference, err = model.Load(ctx, p.Device, c, dir); err != nil {
		return err
	}
	l.referencePass, err = model.NewPass(p.Device, c, p.Vocabulary, l.rows, model.KeepNothing)
	return err
}

// A Token is a token of a node, and what a forward pass made of it at the given
// temperature. Where the logits are not finite, its figures are NaN.
type Token struct {
	Tree, Node, Index int
	Logprob, Entropy  float32
}

// A Loss returns its derivatives in a token's figures. It is called once for each
// token of each node, in an order that depends on the trees and the options alone.
type Loss func(Token) (dLogprob, dEntropy float64)

// eachBatch packs the trees into one micro-batch after another.
func (l *Learner) eachBatch(ctx context.Context, p *policy.Policy, trees []Tree, temperature float64, run func(*device.Batch) error) error {
	batches, err := plan(trees, l.rows)
	if err != nil {
		return err
	}
	for _, t := range trees {
		err := sampling.CheckIDs("prompt", t.Prompt, p.Tokenizer.Has)
		for i := 0; err == nil && i < len(t.Nodes); i++ {
			err = sampling.CheckIDs("response", t.Nodes[i].Tokens, p.Tokenizer.Has)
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

func (l *Learner) token(pick int, d *device.Draw) Token {
	t := l.packer.tokens[pick]
	if t.Logprob, t.Entropy = d.Logprob, d.Entropy; d.Fault != device.NoFault {
		t.Logprob, t.Entropy = float32(math.NaN()), float32(math.NaN())
	}
	return t
}

// Reference scores each token of each node by the frozen policy.
func (l *Learner) Reference(ctx context.Context, trees []Tree, temperature float64, each func(Token)) error {
	return l.engine.Lend(ctx, func(p *policy.Policy) error {
		p.CacheSpoilt = l.borrows
		return l.eachBatch(ctx, p, trees, temperature, func(batch *device.Batch) error {
			return l.referencePass.Score(l.reference, batch, func(first int, draws []device.Draw) {
				for i := range draws {
					each(l.token(first+i, &draws[i]))
				}
			})
		})
	})
}
