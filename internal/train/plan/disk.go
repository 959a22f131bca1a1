package plan

import (
	"treepo/internal/sys/ram"
	"treepo/trainer/config"
)

// checkpointBytes is what a trained weight takes in a checkpoint: its bf16 value, its float32 master copy and
// AdamW's two moments.
const checkpointBytes = 14

// Checkpoints returns the size of a checkpoint of the given number of trained weights, and the most checkpoints that
// the run adds to the held ones between step and its last step. An old one is pruned only after the next is whole.
func Checkpoints(run *config.Trainer, trained int64, step, steps, held int) (each ram.Bytes, count int) {
	if run.ValOnly || !run.SaveCheckpoints || step >= steps {
		return 0, 0
	}
	count = 1
	if run.SaveFreq > 0 {
		count += (steps-1)/run.SaveFreq - step/run.SaveFreq
	}
	if keep := run.MaxActorCkptToKeep; keep > 0 {
		count = min(count, max(1, keep+1-held))
	}
	return ram.Bytes(checkpointBytes * trained), count
}
