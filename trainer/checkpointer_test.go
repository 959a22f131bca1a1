package trainer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"treepo/internal/data/dataset"
	"treepo/internal/data/runfolder"
)

const (
	asRun = "TREEPO_TEST_AS_RUN"
	dieAt = "TREEPO_TEST_DIE_AT" // the start of the line of the log at which that run kills itself
)

// TestMain lets a test run this binary as a training run, to kill it.
func TestMain(m *testing.M) {
	if os.Getenv(asRun) == "" {
		os.Exit(m.Run())
	}
	err := recipe(os.Args[1:]).try(context.Background(), watcher(func(line string) {
		fmt.Print(line)
		if os.Getenv(dieAt) != "" && strings.HasPrefix(line, os.Getenv(dieAt)) {
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			time.Sleep(time.Hour)
		}
	}))
	if err != nil {
		fmt.Println("failed:", err)
	}
}

// kill runs s in a process, and kills that a while after its first step's line, or lets it kill itself at a line.
func (s recipe) kill(t *testing.T, after time.Duration, line string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], s...)
	cmd.Env = append(os.Environ(), asRun+"=1", dieAt+"="+line, "GORACE=atexit_sleep_ms=0")
	log, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "failed:") {
			t.Error(lines.Text())
		}
		if line == "" && strings.HasPrefix(lines.Text(), "step ") {
			time.Sleep(after)
			_ = cmd.Process.Kill() // it may have ended
		}
	}
	if err := cmd.Wait(); err == nil && line != "" {
		t.Fatalf("the run never printed %q", line)
	}
}

func TestAKilledRunEndsAsIfLeftAlone(t *testing.T) {
	kills, steps := 8, 10
	if more, _ := strconv.Atoi(os.Getenv("TREEPO_KILLS")); more > 0 {
		kills, steps = more, 20*more
	}
	base := tiny(t).trees().with(fmt.Sprint("trainer.total_training_steps=", steps), "trainer.save_freq=1",
		"trainer.max_actor_ckpt_to_keep=1",
		"data.val_files="+questions(t, "openai/gsm8k", 2), "trainer.test_freq=3", "trainer.log_val_generations=1")
	alone, dumps := base.anew(t), t.TempDir()
	alone.run(t)
	killed := base.with("trainer.rollout_data_dir=" + dumps).anew(t)

	// A step's line is printed in the middle of its save, and a validation's after it.
	for _, line := range []string{"step 1/", "step 2/", "validation at step 3"} {
		killed.kill(t, 0, line)
		if halves, _ := filepath.Glob(killed.path(t, ".unfinished-global_step_*", "actor")); len(halves) != 1 {
			t.Fatalf("killed at %q, it left the unfinished checkpoints %v", line, halves)
		}
	}
	random := rand.New(rand.NewPCG(3, 4))
	for range kills {
		killed.kill(t, time.Duration(random.IntN(1<<(8+random.IntN(8))))*time.Microsecond, "")
	}
	if log := killed.run(t); kills > 8 && strings.Contains(log, "the run ended") {
		t.Error("the run ended before the last kill")
	}

	wantSameRun(t, killed, alone, steps)
	a := readRows[dataset.Generation](t, killed.path(t, runfolder.Generations))
	b := readRows[dataset.Generation](t, alone.path(t, runfolder.Generations))
	if !reflect.DeepEqual(a, b) {
		t.Errorf("the samples differ:\n got %v\nwant %v", a, b)
	}
	left, _ := filepath.Glob(killed.path(t, "*global_step_*"))
	if files, _ := os.ReadDir(dumps); len(files) != steps || len(left) != 1 {
		t.Errorf("there are %d dumps, and the checkpoints %v", len(files), left)
	}
}

func TestResumingAtTheEndOfAnEpoch(t *testing.T) {
	dumps := t.TempDir()
	alone := tiny(t).with("trainer.total_training_steps=null", "trainer.total_epochs=2", "trainer.save_freq=4")
	killed := alone.with("trainer.rollout_data_dir=" + dumps).anew(t)
	alone.run(t)
	killed.kill(t, 0, "step 7/")
	contains(t, killed.run(t), "resuming from "+killed.path(t, "global_step_4"), "step 5/8", "step 8/8")
	killed.wantColumn(t, "step", 1, 2, 3, 4, 5, 6, 7, 8)
	killed.wantColumn(t, "training/epoch", 0, 0, 0, 0, 1, 1, 1, 1)
	wantSameRun(t, killed, alone, 8)

	var order [2][]string
	for step := range 8 {
		for _, row := range readRows[dataset.Generation](t, filepath.Join(dumps, fmt.Sprint(step+1, ".jsonl"))) {
			order[step/4] = slices.Compact(append(order[step/4], row.Input))
		}
	}
	for _, epoch := range order {
		distinct := slices.Compact(slices.Sorted(slices.Values(epoch)))
		if len(distinct) != 16 || slices.Equal(order[0], order[1]) {
			t.Errorf("the epochs drew %v", order)
		}
	}
}

func TestAnInterruptedRunSaves(t *testing.T) {
	alone := tiny(t).trees().with("trainer.total_training_steps=4")
	alone.run(t)
	s := alone.anew(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := s.with("trainer.save_freq=-1").try(ctx, watcher(func(line string) {
		if strings.HasPrefix(line, "step 2/") {
			cancel()
		}
	}))
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	contains(t, s.run(t), "global_step_2\n", "trainer.save_freq has changed from -1 to 100")
	wantSameRun(t, s, alone, 4)
}

func TestResumeModes(t *testing.T) {
	s := tiny(t).with("trainer.total_training_steps=3", "trainer.save_freq=1")
	s.run(t)
	want := s.weights(t, 3)
	contains(t, s.run(t), "the run ended at step 3")

	back := s.with("trainer.resume_mode=resume_path", "trainer.resume_from_path="+s.path(t, "global_step_1"))
	elsewhere := back.anew(t)
	elsewhere.run(t)
	elsewhere.wantColumn(t, "step", 2, 3)
	contains(t, back.run(t), s.path(t, "earlier_1"))
	back.wantColumn(t, "step", 1, 2, 3)
	if back.weights(t, 3) != want || elsewhere.weights(t, 3) != want {
		t.Error("a run from the first checkpoint ends with other weights")
	}

	s.with("trainer.resume_mode=disable", "trainer.total_training_steps=1").run(t)
	s.wantColumn(t, "step", 1)
	for _, name := range []string{"earlier_1", "earlier_2"} {
		earlier := s.with("trainer.default_local_dir=" + s.path(t, name))
		earlier.wantColumn(t, "step", 1, 2, 3)
		if earlier.weights(t, 3) != want {
			t.Errorf("%s lost its weights", name)
		}
	}
	contains(t, s.with("data.train_files="+questions(t, "openai/gsm8k", 5)).run(t),
		"the training prompts have changed", "step 3/3")

	write(t, s.path(t, "global_step_3", "state.json"), "{")
	err := s.try(t.Context(), nil)
	if !errors.Is(err, ErrBadInput) || !strings.Contains(err.Error(), "resume_mode=disable") {
		t.Errorf("with a damaged checkpoint: %v", err)
	}
}

func TestTwoRunsCannotShareAFolder(t *testing.T) {
	s := tiny(t)
	first, err := s.open(t.Context(), Options{})
	must(t, err)
	defer first.Close()
	if err := s.try(t.Context(), nil); !errors.Is(err, runfolder.ErrInUse) {
		t.Errorf("got %v", err)
	}
}

func TestTheNanoWarmStartIsMadeOnce(t *testing.T) {
	const warming = "warming up"
	s := recipe{"nano={enable:true,warmup_steps:2,warmup_batch_size:2}",
		"algorithm.adv_estimator=grpo", "A.rollout.n=2",
		"A.actor.use_kl_loss=true",
		"data={train_batch_size:2,max_response_length:4,val_max_samples:1,train_max_samples:8}",
		"trainer={total_training_steps:1,threads:1}"}.anew(t)
	contains(t, s.run(t), warming, "validation at step 0: countdown-nano/acc")
	s = s.with("trainer.seed=1")
	s.with("trainer.resume_mode=disable", "trainer.val_only=true").wantRefused(t, "needs its warm start")
	s.with("nano.task=calculator").wantRefused(t, "other weights")
	contains(t, s.with("trainer.resume_mode=disable").run(t), warming, "moved the warm start")
	log := s.with("trainer.total_training_steps=2").run(t)
	if strings.Contains(log, warming) || !strings.Contains(log, "step 2/2") {
		t.Errorf("on resuming:\n%s", log)
	}
}
