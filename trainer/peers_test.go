package trainer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"treepo/engine"
	"treepo/internal/data/runfolder"
	"treepo/internal/testing/channels"
	"treepo/internal/testing/testmodel"
	"treepo/sampling"
)

// tryOn runs so many ranks as goroutines, and returns their errors. A line of rank 0's log, unless it is "",
// interrupts the last rank alone.
func (s recipe) tryOn(t *testing.T, ranks int, interruption string) (log string, errs []error) {
	t.Helper()
	if testmodel.Device() != "cpu" {
		t.Skip("channels carry only the host's memory")
	}
	interrupted, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var running sync.WaitGroup
	errs = make([]error, ranks)
	for rank, group := range channels.Groups(t.Context(), ranks) {
		ctx, o := t.Context(), Options{group: &group}
		if rank == ranks-1 {
			ctx = interrupted
		}
		if rank == 0 {
			o.Log = watcher(func(line string) {
				log += line
				if interruption != "" && strings.HasPrefix(line, interruption) {
					interrupt()
				}
			})
		}
		running.Go(func() {
			trainer, err := s.open(ctx, o)
			if err == nil {
				err = errors.Join(trainer.Run(ctx), trainer.Close())
			}
			errs[rank] = err
		})
	}
	running.Wait()
	return log, errs
}

func (s recipe) runOn(t *testing.T, ranks int) string {
	t.Helper()
	log, errs := s.tryOn(t, ranks, "")
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	return log
}

// wide has matrices that each of three ranks gets rows of, and micro-batches of a tree or less.
func wide(t *testing.T) recipe {
	t.Helper()
	dir := guesser(t, testmodel.Spec{Config: map[string]any{
		"hidden_size": 144, "intermediate_size": 104, "num_attention_heads": 6, "num_key_value_heads": 3,
	}})
	return tiny(t).with("A.model.path="+dir, "A.actor.ppo_max_token_len_per_gpu=40")
}

func TestRanksChangeNoBit(t *testing.T) {
	trees := wide(t).trees().with("algorithm.filter_groups.enable=false")
	python := func(text string) string { return write(t, filepath.Join(t.TempDir(), "f.py"), text) }
	chats := write(t, filepath.Join(t.TempDir(), "chats.jsonl"), strings.Repeat(
		`{"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "#### 1"}]}`+"\n", 8))
	tied := guesser(t, testmodel.Spec{Config: map[string]any{"tie_word_embeddings": true}})
	const split = "A.rollout.tensor_model_parallel_size="
	runs := map[string]recipe{
		"filter": wide(t).trees().with("data.val_files="+questions(t, "openai/gsm8k", 5),
			"trainer.test_freq=2"),
		"one micro-batch": tiny(t).with("data.train_batch_size=2", "A.actor.ppo_mini_batch_size=2"),
		"tied head":       tiny(t).with("A.model.path=" + tied),
		"repeated prompts": tiny(t).with("data.train_files=" + write(t, filepath.Join(t.TempDir(), "rows.jsonl"),
			strings.Repeat(`{"data_source": "openai/gsm8k", "prompt": "a", "ground_truth": "1"}`+"\n"+
				`{"data_source": "openai/gsm8k", "prompt": "b", "ground_truth": "1"}`+"\n", 4))),
		"tensor parallel":      trees.with(split+"3", "A.rollout.speculative_tokens=2"),
		"tensor parallel LoRA": trees.with(split+"3", "A.model.lora_rank=4"),
		"reward model":         tiny(t).with("reward_model.enable=true", "reward_model.model.path="+classifier(t)),
		"grammar":              tiny(t).with(`A.rollout.structured_outputs.regex="[a-z]{0,4}#### [12]"`),
		"tools": calling(t).with("A.rollout.multi_turn.function_tool_path="+python(echoFile),
			"A.rollout.agent.num_workers=1", "A.rollout.infer_mode=tree", `rewards.mix=["* = tool_rewards"]`),
		"agent": tiny(t).with("A.rollout.agent.function.path="+python(agentFile), "data.max_response_length=100",
			"A.rollout.agent.num_workers=1", "A.rollout.n=2", "A.rollout.temperature=2"),
		"partial": trees.async("colocate").with("trainer.total_training_steps=2", split+"3"),
		"ahead": tiny(t).async("separate").with("trainer.total_training_steps=2", "A.rollout.tree_growth=adaptive",
			"algorithm.adv_estimator=node"),
		"supervised": calling(t).with("sft.enable=true", "sft.ignore_input_ids_mismatch=true",
			"data.train_files="+chats,
			"A.rollout.agent.default_agent_loop=single_turn_agent", "A.actor.ppo_max_token_len_per_gpu=1"),
	}
	for _, name := range []string{"ppo", "otb", "gspo", "lora", "prime"} {
		runs[name] = trees.with(strings.Fields(algorithms()[name].keys)...)
	}
	for name, s := range runs {
		t.Run(name, func(t *testing.T) {
			alone, shared := s.anew(t), s.anew(t)
			alone.run(t)
			contains(t, shared.runOn(t, 3), "3 ranks share the run", "on each rank")
			wantSameRun(t, shared, alone, 2)
		})
	}
}

func TestASignalToOneRankSavesForAnyNumberOfRanks(t *testing.T) {
	alone := wide(t).trees().with("trainer.total_training_steps=3", "A.rollout.tensor_model_parallel_size=2",
		"trainer.n_gpus_per_node=8")
	contains(t, alone.run(t), "n_gpus_per_node is 8, and the number of ranks is 1")
	s := alone.anew(t)
	log, errs := s.tryOn(t, 4, "step 1/")
	for rank, err := range errs {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("rank %d: %v", rank, err)
		}
	}
	contains(t, log, "the same command resumes")
	contains(t, s.runOn(t, 3), "resuming from", "tensor_model_parallel_size is 2, and this run takes 1")
	wantSameRun(t, s, alone, 3)
}

func TestARewardThatFailsOnOneRankStopsAllAfterASave(t *testing.T) {
	s := tiny(t).with("data.shuffle=false",
		"custom_reward_function.path="+write(t, filepath.Join(t.TempDir(), "r.py"), `
def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    return 1 / int(ground_truth) + len(solution_str)
`))
	rows := ""
	for i := range 8 {
		rows += fmt.Sprintf(`{"data_source": "x", "prompt": "q%d", "ground_truth": "%d"}`+"\n", i, 5-i)
	}
	_, errs := s.with("data.train_files="+write(t, filepath.Join(t.TempDir(), "rows.jsonl"), rows)).tryOn(t, 2, "")
	contains(t, fmt.Sprint(errs[0]), "rank 1: ", "ZeroDivisionError")
	contains(t, fmt.Sprint(errs[1]), "ZeroDivisionError")
	if _, err := os.Stat(s.path(t, runfolder.Checkpoint(1))); err != nil {
		t.Error(err)
	}
}

func TestRanksResumeStoredRuns(t *testing.T) {
	stored, err := filepath.Glob("testdata/runs/*")
	must(t, err)
	for _, dir := range stored {
		dir, _ := filepath.Abs(dir)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			s, weights := recipe{"recipe.yaml", "trainer.total_training_steps=3"}, map[string]bool{}
			for _, ranks := range []int{1, 3} {
				work := t.TempDir()
				must(t, os.CopyFS(work, os.DirFS(dir)))
				t.Chdir(work)
				contains(t, s.runOn(t, ranks), "resuming from")
				weights[s.weights(t, 3)] = true
			}
			if len(weights) != 1 {
				t.Error("the weights differ")
			}
		})
	}
}

func TestATensorParallelRunAnswersOutsideRequests(t *testing.T) {
	if testmodel.Device() != "cpu" {
		t.Skip("channels carry only the host's memory")
	}
	// It is longer than any response of the run, so it is unfinished whenever the run's own rollouts end.
	request := engine.GenerateRequest{Prompts: [][]int32{{30}}, N: 2, MaxTokens: 26, Sampling: sampling.DefaultParams()}
	request.Sampling.Seed, request.Sampling.IgnoreEOS = new(int64(1)), true
	ask := func(e *engine.Engine) (string, error) {
		all, err := e.Generate(t.Context(), request)
		if err != nil {
			return "", err
		}
		return fmt.Sprint(all[0].Answers[1].Tokens), nil
	}
	alone := wide(t).with("trainer.serve_port=0", "A.rollout.tensor_model_parallel_size=2",
		"data.val_files="+questions(t, "openai/gsm8k", 2), "trainer.val_before_train=false")
	reference, err := alone.open(t.Context(), Options{})
	must(t, err)
	defer reference.Close()
	first, err := ask(reference.Engine())
	must(t, errors.Join(err, reference.Run(t.Context())))
	last, err := ask(reference.Engine())
	must(t, err)

	var answers []string
	serve := func(trainer *Trainer) error {
		early, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if _, err := trainer.Engine().Generate(early, request); !errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("a request before the first rollout did not wait: %w", err)
		}
		var finished atomic.Bool
		var client errgroup.Group
		client.Go(func() error {
			for afterRun := false; !afterRun; {
				afterRun = finished.Load()
				answer, err := ask(trainer.Engine())
				if err != nil {
					return err
				}
				answers = append(answers, answer)
			}
			return nil
		})
		time.Sleep(50 * time.Millisecond) // for the first request to be waiting
		if err := trainer.Run(t.Context()); err != nil {
			return err
		}
		finished.Store(true)
		err := client.Wait()
		_, unread := trainer.Engine().StreamGenerate(t.Context(), request) // Close must not hang on it
		return errors.Join(err, unread)
	}
	shared := alone.anew(t)
	var ranks errgroup.Group
	for rank, group := range channels.Groups(t.Context(), 4) {
		ranks.Go(func() error {
			trainer, err := shared.open(t.Context(), Options{group: &group})
			if err != nil {
				return err
			} else if rank == 0 {
				return errors.Join(serve(trainer), trainer.Close())
			}
			return errors.Join(trainer.Run(t.Context()), trainer.Close())
		})
	}
	must(t, ranks.Wait())
	if first == last || answers[0] != first || answers[len(answers)-1] != last {
		t.Errorf("the answers are %q; want first %q, and last %q", answers, first, last)
	}
	wantSameRun(t, shared, alone, 2)
}

func TestOutsideCallersCannotChangeTheEngineOfARunThatOnlyValidates(t *testing.T) {
	s := tiny(t).with("trainer.val_only=true", "data.val_files="+questions(t, "openai/gsm8k", 2))
	trainer, err := s.open(t.Context(), Options{})
	must(t, err)
	defer trainer.Close()
	if err := trainer.Engine().Pause(t.Context(), engine.Wait); !errors.Is(err, engine.ErrTrained) {
		t.Errorf("got %v", err)
	}
}

func TestRankZeroDrivesTheReplicas(t *testing.T) {
	base := tiny(t)
	replicas := base.startReplicas(t)
	ahead := base.async("separate").with("trainer.total_training_steps=2")
	for _, alone := range []recipe{base.anew(t), ahead.anew(t)} {
		alone.run(t)
		shared := alone.with(replicas).anew(t)
		shared.runOn(t, 2)
		wantSameRun(t, shared, alone, 2)
	}
}
