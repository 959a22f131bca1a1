package learner

import (
	"cmp"

	"treepo/internal/device"
	"treepo/internal/model"
	"treepo/internal/sys/collective"
)

// Options describe a role.
type Options struct {
	MicroBatchTokens int         // the most in a micro-batch, unless one path is longer
	LongestPath      int         // prompt and response
	Frozen           bool        // it only scores
	Recompute        bool        // keep only each layer's input for the backward pass
	Offload          bool        // keep the masters and the moments in the host's memory
	OffloadInputs    bool        // and, with Recompute, each layer's input
	OffloadWeights   bool        // and the weights of a frozen role other than the actor
	LoRA             *model.LoRA // the actor learns only these adapters; or nil
	KeepStart        bool        // hold a second copy of the adapters that it starts from, for [Learner.Start]
	Seed             int64       // of new adapters, or a new head

	Ranks collective.Group `json:"-"` // that share the work and the optimizer; the zero value is one
}

// rows returns the size of a micro-batch. Room for two paths keeps a cut tree from
// repeating most of itself.
func (o Options) rows(sizes device.Sizes) int {
	return max(o.LongestPath,
		min(o.MicroBatchTokens, max(cmp.Or(sizes.MicroBatchRows, o.MicroBatchTokens), 2*o.LongestPath)))
}

func (o Options) keep(sizes device.Sizes) model.Keep {
	switch {
	case o.Frozen:
		return model.KeepNothing
	case o.Recompute && o.OffloadInputs && sizes.OwnMemory:
		return model.KeepInputsOnHost
	case o.Recompute:
		return model.KeepInputs
	}
	return model.KeepAll
}
