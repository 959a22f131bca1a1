package learner

import (
	"cmp"

	"treepo/internal/device"
	"treepo/internal/model"
)

// Options describe a role.
type Options struct {
	MicroBatchTokens int         // the most in a micro-batch, unless one path is longer
	LongestPath      int         // prompt and response
	Frozen           bool        // it only scores
	Recompute        bool        // keep only each layer's input for the backward pass
	Offload          bool        // keep the masters and the moments in the host's memory
	LoRA             *model.LoRA // the actor learns only these adapters; or nil
	Seed             int64       // of new adapters, or a new head
}

// rows returns the size of a micro-batch. Room for two paths keeps a cut tree from
// repeating most of itself.
func (o Options) rows(sizes device.Sizes) int {
	return max(o.LongestPath, min(o.MicroBatchTokens, max(cmp.Or(sizes.MicroBatchRows, o.MicroBatchTokens), 2*o.LongestPath)))
}

func (o Options) keep() model.Keep {
	switch {
	case o.Frozen:
		return model.KeepNothing
	case o.Recompute:
		return model.KeepInputs
	}
	return model.KeepAll
}

// Memory is what a role takes, in bytes, beside the engine's cache.
type Memory struct {
	Weights, Optimizer, Activations int64
	Scratch                         int64 // the device's, which roles share

	Offloadable int64 // of Optimizer
	Transient   int64 // of the first three, what a pass alone needs: a GPU keeps it in the cache's memory
}

// Estimate returns the memory of a role, its served weights included.
func Estimate(c *model.Config, sizes device.Sizes, o Options) Memory {
	m, learnt := Memory{Weights: 2 * c.Parameters()}, c.Parameters()
	m.Activations, m.Scratch = c.PassBytes(sizes, o.rows(sizes), o.keep())
	if m.Transient = m.Activations; o.LoRA != nil {
		var rowBytes int64
		learnt, rowBytes = c.AdapterSizes(o.LoRA)
		m.Weights, m.Activations = m.Weights+2*learnt, m.Activations+rowBytes*int64(max(o.rows(sizes), sizes.Sequences+sizes.PrefillRows))
	}
	if slot := 4 * learnt; !o.Frozen {
		m.Optimizer, m.Offloadable, m.Transient = 4*slot, 3*slot, m.Transient+slot
	}
	return m
}
