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
	Frozen           bool        // the role only scores, and has no optimizer
	Recompute        bool        // gradient checkpointing: keep only each layer's input
	Offload          bool        // keep master weights and AdamW's moments in host memory
	OffloadInputs    bool        // with Recompute, keep each layer's input in host memory
	OffloadWeights   bool        // keep the weights in host memory; for a frozen role other than the actor
	LoRA             *model.LoRA // the actor learns only these adapters; or nil
	KeepStart        bool        // hold a second copy of the adapters that it starts from, for [Learner.Start]
	Seed             int64       // of new adapters, or a new head

	Ranks collective.Group `json:"-"` // the data-parallel group; the zero value is a single rank
}

// rows returns the tokens in a micro-batch. It leaves room for two paths if it may, since the pieces of a tree that is
// cut would otherwise recompute most of their prefixes.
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
