package trainer

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"treepo/internal/data/runfolder"
	"treepo/internal/sys/ram"
	"treepo/internal/testing/testmodel"
)

// snapshot returns the content of each file in the run's folder.
func (s recipe) snapshot(t *testing.T) map[string]string {
	t.Helper()
	files := map[string]string{}
	must(t, filepath.WalkDir(s.path(t), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data, _ := os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	return files
}

func (s recipe) wantCheckpoints(t *testing.T, want ...int) {
	t.Helper()
	if got, err := runfolder.At(s.path(t)).Steps(); err != nil || !slices.Equal(got, want) {
		t.Errorf("the checkpoints are %v (%v), want %v", got, err, want)
	}
}

// wantRefused checks that a run is refused in some words, and leaves its folder as it was.
func (s recipe) wantRefused(t *testing.T, words ...string) {
	t.Helper()
	before := s.snapshot(t)
	err := s.try(t.Context(), nil)
	if !errors.Is(err, ErrBadInput) {
		t.Fatalf("got %v, want a refusal with %q", err, words)
	}
	contains(t, err.Error(), words...)
	if !maps.Equal(before, s.snapshot(t)) {
		t.Errorf("the folder has changed before the refusal %q", err)
	}
}

func copyOf(t *testing.T, dir string) string {
	t.Helper()
	to := t.TempDir()
	must(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

func TestTheLastStepSavesAndValidates(t *testing.T) {
	s := tiny(t).with("trainer.save_freq=null", "data.val_files="+questions(t, "openai/gsm8k", 2),
		"trainer.val_before_train=false")
	contains(t, s.run(t), "validation at step 2")
	s.wantCheckpoints(t, 2)

	s = s.with("trainer.save_checkpoints=false", "trainer.save_freq=1", "trainer.save_interval_minutes=1e-9").anew(t)
	s.run(t)
	s.wantCheckpoints(t)
	s.wantColumn(t, "step", 1, 2)
}

func TestTheClockKeepsOnlyItsNewestCheckpoint(t *testing.T) {
	base := tiny(t).with("trainer.total_training_steps=7", "trainer.save_freq=3", "trainer.max_actor_ckpt_to_keep=2")
	s := base.with("trainer.save_interval_minutes=1e-9").anew(t)
	var held [][]int
	must(t, s.try(t.Context(), watcher(func(line string) {
		if strings.HasPrefix(line, "saved ") {
			steps, _ := runfolder.At(s.path(t)).Steps()
			held = append(held, steps)
		}
	})))
	if want := [][]int{{1}, {2}, {3}, {3, 4}, {3, 5}, {3, 6}, {6, 7}}; !slices.EqualFunc(held, want, slices.Equal) {
		t.Errorf("after each step the checkpoints were %v, want %v", held, want)
	}

	killed := s.with("trainer.save_freq=null").anew(t)
	killed.kill(t, 0, "step 5/")
	killed.wantCheckpoints(t, 4)
	killed.runOn(t, 2)
	killed.wantCheckpoints(t, 7)
	wantSameRun(t, killed, s, 7)
}

func TestARunThatCouldNotSaveIsRefused(t *testing.T) {
	start := func(s recipe) error {
		trainer, err := s.open(t.Context(), Options{freeDisk: func(string) (ram.Bytes, bool) { return 1000, true }})
		must(t, err)
		defer trainer.Close()
		return trainer.Run(context.Background())
	}
	if err := start(tiny(t)); !errors.Is(err, ErrBadInput) || !strings.Contains(err.Error(), "would be lost") {
		t.Errorf("got %v", err)
	}
	must(t, start(tiny(t).with("trainer.save_checkpoints=false")))
}

func TestACheckpointResumesOnlyUnderItsOwnWeights(t *testing.T) {
	model, other := guesser(t, testmodel.Spec{}), guesser(t, testmodel.Spec{Seed: 7})
	for _, keys := range [][]string{{"algorithm.adv_estimator=gae"}, {"A.model.lora_rank=2"}} {
		s := tiny(t).with(keys...).with("A.model.path="+model, "trainer.max_actor_ckpt_to_keep=1")
		s.run(t)
		s = s.with("trainer.total_training_steps=3", "data.val_files="+questions(t, "openai/gsm8k", 2))
		s.with("A.model.path="+other).wantRefused(t, model, other, "resume_mode=disable", "experiment_name")
		s.with("A.model.path="+other, "trainer.val_only=true").wantRefused(t, modelKey)
		s.with("A.model.path=", "nano.enable=true").wantRefused(t, "a nano model")

		// The same path may come to hold other weights.
		moved := copyOf(t, model)
		s = s.with("A.model.path=" + moved)
		contains(t, s.run(t), "step 3/3")
		weights, err := os.ReadFile(filepath.Join(other, "model.safetensors"))
		must(t, err)
		write(t, filepath.Join(moved, "model.safetensors"), string(weights))
		s.wantRefused(t, modelKey)
	}

	ppo := tiny(t).with("algorithm.adv_estimator=gae")
	ppo.run(t)
	ppo.with("critic.model.path="+other).wantRefused(t, criticKey)

	lora := tiny(t).with("A.model.lora_rank=2", "A.model.lora_alpha=4")
	lora.run(t)
	adapter := copyOf(t, adaptersIn(lora.path(t, runfolder.Checkpoint(2))))
	lora.with("A.model.lora_adapter_path="+adapter).wantRefused(t, adapterKey, "no adapter")
	lora.with("A.model.lora_alpha=8").wantRefused(t, "would rescale")
}

func TestValOnlyLeavesARunAsItIs(t *testing.T) {
	s := tiny(t).with("data.val_files=" + questions(t, "openai/gsm8k", 2))
	elsewhere := s.anew(t)
	elsewhere.run(t)
	for _, s := range []recipe{s, s.with("trainer.save_checkpoints=false").anew(t)} {
		s.run(t)
		before := s.snapshot(t)
		for _, keys := range [][]string{
			{"trainer.resume_mode=disable"}, {"trainer.resume_mode=auto"},
			{"trainer.resume_mode=resume_path", "trainer.resume_from_path=" + elsewhere.path(t, "global_step_2")},
		} {
			contains(t, s.with(keys...).with("trainer.val_only=true").run(t), "validation at step")
			if !maps.Equal(before, s.snapshot(t)) {
				t.Errorf("%v has changed the folder", keys)
			}
		}
	}
}

func TestKLFromAGivenAdapterStartsAtZero(t *testing.T) {
	first := tiny(t).with("A.model.lora_rank=4", "A.actor.optim.lr=3e-2")
	first.run(t)
	s := first.with("A.model.lora_adapter_path="+adaptersIn(first.path(t, runfolder.Checkpoint(2))),
		"A.actor.use_kl_loss=true", "trainer.total_training_steps=3", "trainer.save_freq=1").anew(t)
	s.run(t)
	if kl := s.column(t, "actor/kl_loss"); kl[0] != 0 || kl[1] <= 0 {
		t.Errorf("the KL is %v", kl)
	}
	resumed := s.anew(t)
	resumed.kill(t, 0, "step 2/")
	resumed.runOn(t, 2)
	wantSameRun(t, resumed, s, 3)
}

func TestAnEditedRewardIsListedOnResuming(t *testing.T) {
	path := filepath.Join(t.TempDir(), "reward.py")
	s := tiny(t).with("custom_reward_function.path=" + write(t, path, "def compute_score(**_): return 1"))
	s.run(t)
	const notice = "the file that custom_reward_function.path names has changed"
	if log := s.run(t); strings.Contains(log, "has changed") {
		t.Errorf("nothing has changed, yet:\n%s", log)
	}
	write(t, path, "def compute_score(**_): return 2")
	contains(t, s.run(t), notice)
}

func TestValidationCountsOnlyRightAnswers(t *testing.T) {
	function := write(t, filepath.Join(t.TempDir(), "reward.py"), `
def compute_score(data_source, extra_info, **_):
    credit = extra_info["credit"]
    return credit if data_source == "bare" else {"score": 5, "acc": credit}
`)
	var rows string
	for _, source := range []string{"bare", "own"} {
		for _, credit := range []string{"1", "0.5", "0.5", "0"} {
			rows += `{"prompt": "a", "data_source": "` + source + `", "credit": ` + credit + "}\n"
		}
	}
	s := tiny(t).with("custom_reward_function.path="+function, "trainer.val_only=true",
		"data.val_files="+write(t, filepath.Join(t.TempDir(), "rows.jsonl"), rows))
	s.run(t)
	s.wantColumn(t, "val-core/bare/reward/mean@1", 0.5)
	s.wantColumn(t, "val-aux/bare/acc/mean@1", 0.25)
	s.wantColumn(t, "val-core/own/acc/mean@1", 0.25)
	s.wantColumn(t, "val-aux/own/raw_acc/mean@1", 0.5)
}

// Plain and independent sampling draw the same responses, so their updates must cost the same and report the same.
func TestPlainSamplingGetsTheSavingsOfATree(t *testing.T) {
	plain := tiny(t).with("A.rollout.n=3", "A.rollout.top_k=2", "A.actor.ppo_epochs=2",
		"trainer.total_training_steps=1", "data.train_batch_size=16", "A.actor.optim.lr=1e-2")
	tree := plain.with("A.rollout.tree_growth=independent").anew(t)
	whole := plain.with("A.actor.entropy_coeff=1e-30").anew(t) // nothing may be skipped
	for _, s := range []recipe{plain, tree, whole} {
		s.run(t)
	}
	at := func(s recipe, name string) float64 { return s.column(t, name)[0] }
	const trained = "perf/trained_tokens"
	sampled := 2 * (at(plain, "perf/generated_tokens") + at(plain, "perf/prefill_tokens"))
	if at(plain, trained) != at(tree, trained) || at(plain, trained) >= at(whole, trained) ||
		at(whole, trained) >= sampled {
		t.Errorf("of %v tokens, plain sampling trains %v, the tree %v, and with no skipping %v",
			sampled, at(plain, trained), at(tree, trained), at(whole, trained))
	}
	for _, name := range []string{"actor/grad_norm", "actor/pg_loss", "actor/pg_clipfrac"} {
		if got, want := at(plain, name), at(whole, name); !near(got, want, 0.01*max(want, -want)) {
			t.Errorf("%s is %v, and with no skipping %v", name, got, want)
		}
	}
}

func TestAStepThatComputesNothingReportsNoGap(t *testing.T) {
	s := tiny(t).with("A.rollout.top_k=1", "trainer.total_training_steps=1")
	s.run(t)
	s.wantColumn(t, "perf/trained_tokens", 0)
	s.wantColumn(t, "training/rollout_probs_diff_max")
	s.wantColumn(t, "actor/ppo_kl")
}

func TestToolsThatNoRowUsesAreRefused(t *testing.T) {
	s := tiny(t).with("A.rollout.multi_turn.function_tool_path=tools.py")
	if err := s.try(t.Context(), nil); !errors.Is(err, ErrBadInput) || !strings.Contains(err.Error(), "no row uses") {
		t.Errorf("got %v", err)
	}
	s.with("A.rollout.agent.default_agent_loop=single_turn_agent").run(t)
}
