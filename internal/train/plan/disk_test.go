package plan

import (
	"testing"

	"treepo/trainer/config"
)

func TestCheckpointsAtOnce(t *testing.T) {
	for _, c := range []struct{ every, keep, step, steps, held, want int }{
		{-1, 0, 0, 10, 0, 1}, {5, 0, 0, 10, 0, 2}, {5, 0, 0, 11, 0, 3}, {5, 0, 5, 11, 1, 2}, {5, 0, 11, 11, 3, 0},
		{1, 2, 0, 10, 0, 3}, {1, 2, 4, 10, 2, 1}, {100, 2, 0, 10, 0, 1},
	} {
		run := &config.Trainer{SaveCheckpoints: true, SaveFreq: c.every, MaxActorCkptToKeep: c.keep}
		if _, got := Checkpoints(run, 1, c.step, c.steps, c.held); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
