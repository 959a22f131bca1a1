package trainer

import (
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/ram"
	"treepo/trainer/config"
)

// checkpointBytes is what a trained weight takes in a checkpoint: its bf16, its master and AdamW's two moments.
const checkpointBytes = 14

// checkpointsAtOnce returns the most further checkpoints that a run holds, from a step on, given those it has.
// One is pruned only after the next is whole.
func checkpointsAtOnce(run *config.Trainer, step, steps, held int) int {
	if run.ValOnly || !run.SaveCheckpoints || step >= steps {
		return 0
	}
	saves := 1
	if run.SaveFreq > 0 {
		saves += (steps-1)/run.SaveFreq - step/run.SaveFreq
	}
	if keep := run.MaxActorCkptToKeep; keep > 0 {
		return min(saves, max(1, keep+1-held))
	}
	return saves
}

// checkDisk refuses a run that could not save once. Of later checkpoints it only warns, since the user may
// make room before the run needs it.
func (c *checkpointer) checkDisk(step, steps int) error {
	held, _ := c.folder.Steps() // a folder that cannot be read fails its first write
	count := checkpointsAtOnce(&c.config.Trainer, step, steps, len(held))
	free, known := c.freeDisk(c.folder.Path())
	if count == 0 || !known {
		return nil
	}
	var each ram.Bytes
	for _, role := range c.roles.learning() {
		each += ram.Bytes(checkpointBytes * role.Trained())
	}
	switch {
	case free > 0 && free < each: // a file system that keeps no count reports 0
		return badinput.Errorf("a checkpoint takes %v, but the disk of %s has %v free, so the run's work would be lost; "+
			"make room, or choose another trainer.default_local_dir", each, c.folder.Path(), free)
	case int64(count) > int64(free/each):
		c.console.notef("warning: this run needs room for %d more checkpoints of %v, but its disk has %v free; "+
			"make room, lower trainer.max_actor_ckpt_to_keep, or raise trainer.save_freq", count, each, free)
	}
	return nil
}
