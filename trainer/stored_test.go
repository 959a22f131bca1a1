package trainer

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"treepo/internal/data/runfolder"
	"treepo/internal/rollout"
	"treepo/internal/testing/testmodel"
)

// Each folder under testdata/runs was written by the release in its name, and stays as it is. It has a
// model, data, a recipe, and a run that stopped after step 2.
func TestStoredRunsOpenWholeAndResume(t *testing.T) {
	stored, err := filepath.Glob("testdata/runs/*")
	must(t, err)
	if len(stored) == 0 {
		t.Fatal("there is no stored run")
	}
	for _, dir := range stored {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			work := t.TempDir()
			must(t, os.CopyFS(work, os.DirFS(dir)))
			t.Chdir(work)
			s := recipe{"recipe.yaml", "trainer.total_training_steps=3"}
			before := s.column(t, "critic/score/mean")
			checkpoint := s.path(t, runfolder.Checkpoint(2))

			trainer, err := s.open(t.Context(), Options{})
			must(t, err)
			again := t.TempDir()
			for name, role := range trainer.roles.learning() {
				must(t, role.Save(t.Context(), filepath.Join(again, name)))
			}
			must(t, trainer.Close())
			must(t, fs.WalkDir(os.DirFS(checkpoint), ".", func(name string, _ fs.DirEntry, err error) error {
				if filepath.Ext(name) == ".safetensors" || filepath.Base(name) == "optimizer.json" {
					want, _ := os.ReadFile(filepath.Join(checkpoint, name))
					if got, _ := os.ReadFile(filepath.Join(again, name)); !bytes.Equal(got, want) {
						t.Errorf("%s did not open whole", name)
					}
				}
				return err
			}))

			open, err := rollout.ReadOpenGroups(checkpoint)
			must(t, err)
			if strings.Contains(dir, "async") == (len(open.Groups) == 0) {
				t.Errorf("it has %d open groups", len(open.Groups))
			}
			// The second resumption is from today's format, which must still have the older run's defaults.
			for _, log := range []string{s.run(t), s.run(t)} {
				contains(t, log, "resuming from")
				for _, loss := range []string{"prompts have changed", "open groups", "alpha has changed"} {
					if strings.Contains(log, loss) {
						t.Errorf("it does not go on as it was trained:\n%s", log)
					}
				}
			}
			s.wantColumn(t, "step", 1, 2, 3)
			s.wantColumn(t, "critic/score/mean", before[0], before[1], s.column(t, "critic/score/mean")[2])
			if trees, err := runfolder.ReadTrees(os.DirFS(s.path(t)), ".", 2); err != nil || len(trees) != 1 ||
				len(trees[0].Leaves) != 4 {
				t.Errorf("the sample trees are %v, %v", trees, err)
			}
		})
	}
}

// A checkpoint of format 1 has only the path of the model that it started from.
func TestAStoredRunResumesOnlyUnderItsOwnModel(t *testing.T) {
	other := guesser(t, testmodel.Spec{})
	t.Chdir(copyOf(t, "testdata/runs/0.1.0-lora"))
	s, opens := recipe{"recipe.yaml"}, func(s recipe) { must(t, s.try(t.Context(), nil)) }
	must(t, os.CopyFS("sibling", os.DirFS("model")))
	opens(s.with("A.model.path=sibling"))
	s.with("A.model.path="+other).wantRefused(t, "other weights")

	must(t, os.Mkdir("moved", 0o700))
	must(t, os.Rename("model", "moved/model"))
	opens(s.with("A.model.path=moved/model"))
	s = s.with("A.model.path=sibling")
	s.wantRefused(t, "is not there to compare", "resume_mode=resume_path")
	opens(s.with("trainer.resume_mode=resume_path", "trainer.resume_from_path=run/global_step_2"))
}

func TestNoSecretIsStoredOrLogged(t *testing.T) {
	s := tiny(t).with("rewards.safety.judge_url=http://me:hunter2@127.0.0.1:9/v1?key=hunter2",
		"+custom_reward_function.reward_kwargs.api_key=hunter2",
		"+ray_kwargs.ray_init.runtime_env.env_vars.HF_TOKEN=hunter2")
	log := s.run(t) +
		s.with("trainer.total_training_steps=3", "rewards.safety.judge_url=http://me:hunter2@127.0.0.1:10").run(t)
	contains(t, log, "judge_url has changed")
	must(t, filepath.WalkDir(s.path(t), func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(append(data, log...), []byte("hunter2")) {
			t.Errorf("the secret is in %s, or in the log:\n%s", path, log)
		}
		return err
	}))
}
