package trainer

import (
	"context"
	"strings"
	"testing"

	"treepo/trainer/config"
)

func TestCheckpointsAtOnce(t *testing.T) {
	for _, c := range []struct{ every, keep, step, steps, held, want int }{
		{-1, 0, 0, 10, 0, 1}, {5, 0, 0, 10, 0, 2}, {5, 0, 0, 11, 0, 3}, {5, 0, 5, 11, 1, 2}, {5, 0, 11, 11, 3, 0},
		{1, 2, 0, 10, 0, 3}, {1, 2, 4, 10, 2, 1}, {100, 2, 0, 10, 0, 1},
	} {
		run := &config.Trainer{SaveCheckpoints: true, SaveFreq: c.every, MaxActorCkptToKeep: c.keep}
		if got := checkpointsAtOnce(run, c.step, c.steps, c.held); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestARunThatWouldFillItsDiskSaysSoFirst(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var log strings.Builder
	_ = tiny(t).with("trainer.save_freq=1", "trainer.total_training_steps=100000000000000").try(ctx,
		watcher(func(line string) {
			if strings.HasPrefix(line, "step 1/") {
				cancel()
			}
			log.WriteString(line)
		}))
	contains(t, log.String(), "needs room for 100000000000000 more checkpoints")
}
