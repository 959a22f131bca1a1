package trainer

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"treepo/internal/data/runfolder"
)

func (s recipe) checkpoints(t *testing.T) (names []string) {
	t.Helper()
	paths, err := filepath.Glob(s.path(t, "global_step_*"))
	must(t, err)
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	return names
}

func TestARunThatDivergesKeepsASoundCheckpoint(t *testing.T) {
	for _, rate := range []string{"0.9", "1e6", "1e30"} {
		for _, often := range []string{"trainer.save_freq=100", "trainer.save_freq=1", "trainer.test_freq=1"} {
			s := tiny(t).with("trainer.max_actor_ckpt_to_keep=1", "data.val_files="+questions(t, "openai/gsm8k", 2),
				"A.actor.entropy_coeff=0.1", often)
			s.run(t)
			sound := s.weights(t, 2)

			var log strings.Builder
			err := s.with("trainer.total_training_steps=8", "A.actor.optim.lr="+rate).try(t.Context(), &log)
			hint := "trainer.resume_from_path=" + s.path(t, runfolder.Checkpoint(2))
			contains(t, log.String()+fmt.Sprint(err), "the weights have diverged", hint)
			if kept := s.checkpoints(t); len(kept) > 2 || s.weights(t, 2) != sound {
				t.Fatalf("lr %s, %s: kept %v", rate, often, kept)
			}

			// The hint works, and the run prunes again.
			s.with("trainer.total_training_steps=9", "trainer.resume_mode=resume_path", hint).run(t)
			if kept := s.checkpoints(t); !slices.Equal(kept, []string{runfolder.Checkpoint(9)}) {
				t.Errorf("lr %s, %s: after the hint, kept %v", rate, often, kept)
			}
		}
	}
}
