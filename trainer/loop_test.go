package trainer

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"treepo/engine"
	"treepo/internal/data/dataset"
	"treepo/internal/data/runfolder"
	"treepo/internal/testing/testmodel"
	"treepo/sampling"
	"treepo/tree"
)

func near(a, b, tolerance float64) bool {
	return math.Abs(a-b) <= tolerance*max(math.Abs(a), math.Abs(b))
}

func TestItLearnsUnlessRewardsAreShuffled(t *testing.T) {
	s := tiny(t).with("data.val_files="+questions(t, "openai/gsm8k", 32),
		"A.rollout.val_kwargs={n:4,do_sample:true,temperature:1}",
		"A.rollout.n=8", "data.max_response_length=6", "A.actor.optim.lr=3e-3", "trainer.total_training_steps=16",
		"trainer.test_freq=16")
	gain := func(s recipe) float64 {
		s.run(t)
		acc := s.column(t, "val-core/openai/gsm8k/acc/mean@4")
		return acc[1] - acc[0]
	}
	learnt, control := gain(s), gain(s.with("reward_model.shuffle_rewards=true").anew(t))
	if learnt < 0.3 || control > learnt/3 {
		t.Errorf("accuracy rose by %v, and by %v with shuffled rewards", learnt, control)
	}
}

func TestSamplerAndTrainerAgreeExactly(t *testing.T) {
	base := tiny(t).with("trainer.total_training_steps=3")
	for name, s := range map[string]recipe{
		"plain": base,
		"trees": base.trees(),
		"filtered": base.with("A.rollout.temperature=1.7", "A.rollout.top_k=40", "A.rollout.top_p=0.9",
			"A.model.enable_gradient_checkpointing=false"),
		"greedy": base.with("A.rollout.do_sample=false", "A.actor.entropy_coeff=0.1"),
		"cut":    base.trees().with("A.actor.ppo_max_token_len_per_gpu=1", "A.actor.ppo_epochs=2"),
	} {
		t.Run(name, func(t *testing.T) {
			s = s.anew(t)
			s.run(t)
			s.wantColumn(t, "training/rollout_probs_diff_max", 0, 0, 0)
			if changed := s.column(t, "actor/weights_changed"); slices.Min(changed) == 0 {
				t.Errorf("the shares of changed weights are %v", changed)
			}
		})
	}
}

func TestTheEngineServesWhatWasSaved(t *testing.T) {
	s := tiny(t)
	probe := func(e *engine.Engine) []engine.Rollout {
		params := sampling.DefaultParams()
		params.Seed, params.IgnoreEOS = new(int64(5)), true
		trees, err := e.Rollout(t.Context(), engine.RolloutRequest{
			Prompts: [][]int32{e.Encode("q1", true)}, Tree: tree.Plain(3, 10), Sampling: params,
		})
		if err != nil {
			t.Error(err)
		}
		return trees
	}
	trainer, err := s.open(t.Context(), Options{})
	must(t, err)
	defer trainer.Close()
	before := probe(trainer.Engine())
	var visitor sync.WaitGroup
	visitor.Go(func() {
		for range 5 {
			probe(trainer.Engine())
		}
	})
	must(t, trainer.Run(t.Context()))
	visitor.Wait()

	fresh, err := engine.Open(t.Context(), engine.Options{
		Model: exportIn(s.path(t, runfolder.Checkpoint(2))), Device: testmodel.Device(), Threads: 1,
		KVCacheMemory: 1 << 20,
	})
	must(t, err)
	defer fresh.Close()
	if after := probe(trainer.Engine()); reflect.DeepEqual(after, before) {
		t.Error("training left the engine's bits as they were")
	} else if !reflect.DeepEqual(after, probe(fresh)) {
		t.Error("a fresh load of the checkpoint gives other bits than the trainer's engine")
	}

	alone := s.with("A.rollout.kv_cache_memory=32KiB", "trainer.threads=2").anew(t)
	alone.run(t)
	wantSameRun(t, s, alone, 2) // whatever the visitors, the cache and the threads
	other := s.with("trainer.seed=1").anew(t)
	other.run(t)
	if other.weights(t, 2) == s.weights(t, 2) {
		t.Error("another seed gave the same weights")
	}
}

func TestTreesWithEveryTerm(t *testing.T) {
	s := tiny(t).trees().with("trainer.total_training_steps=3", "A.actor.ppo_epochs=2", "A.actor.optim.lr=1e-2")
	contains(t, s.run(t), "step 3/3  reward ", " entropy ", " saved ", "(gen ", " ref ", " update ", " left\n")
	rows := s.metrics(t)
	for _, name := range strings.Fields(
		`critic/score/max critic/rewards/mean critic/advantages/max critic/returns/min critic/acc/mean
		actor/pg_loss actor/pg_clipfrac actor/ppo_kl actor/entropy actor/kl_loss actor/kl_coef
		actor/grad_norm actor/lr actor/reward_kl_penalty
		response_length/mean response_length/clip_ratio prompt_length/max training/global_step train/num_gen_batches
		tree/saved_ratio tree/forced_ratio tree/depth/mean tree/generated_tokens
		perf/total_num_tokens perf/throughput perf/time_per_step
		timing_s/step timing_s/gen timing_s/reward timing_s/ref timing_s/adv
		timing_s/update_actor timing_s/save_checkpoint`) {
		if rows[2][name] == 0 {
			t.Errorf("%s is 0 or missing", name)
		}
	}
	// At first the policy is the reference. A KL under its target shrinks the coefficient by 0.2 x 24 / 50.
	first := rows[0]
	if first["actor/reward_kl_penalty"] != 0 || first["critic/rewards/mean"] != first["critic/score/mean"] {
		t.Errorf("the first step has a KL penalty: %v", first)
	}
	coef := s.column(t, "actor/reward_kl_penalty_coeff")
	if coef[0] != 0.1 || !near(coef[1], 0.1*(1-0.2*24/50), 1e-12) {
		t.Errorf("the KL coefficients are %v", coef)
	}
	last := rows[2]
	if last["critic/rewards/mean"] == last["critic/score/mean"] || !near(last["actor/lr"], 0.25e-2, 1e-9) {
		t.Errorf("the last step has no KL penalty, or is off the cosine: %v", last)
	}
	want := 1 - last["tree/generated_tokens"]/(24*last["response_length/mean"])
	if !near(last["tree/saved_ratio"], want, 1e-9) {
		t.Errorf("saved %v, want %v", last["tree/saved_ratio"], want)
	}
}

func TestAnotherReferencePolicy(t *testing.T) {
	s := tiny(t).with("A.actor.use_kl_loss=true", "trainer.total_training_steps=1")
	s.run(t)
	s.wantColumn(t, "actor/kl_loss", 0)
	s = s.with("A.ref.model.path=" + guesser(t, testmodel.Spec{Seed: 9})).anew(t)
	s.run(t)
	if s.column(t, "actor/kl_loss")[0] < 0.1 {
		t.Errorf("the KL from another model is %v", s.column(t, "actor/kl_loss"))
	}
}

func TestMicroBatchesChangeOnlyRounding(t *testing.T) {
	base := tiny(t).with("data.max_response_length=60", "trainer.total_training_steps=1", "A.actor.entropy_coeff=0.01")
	for _, mode := range []string{
		"token-mean", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm",
	} {
		whole := base.with("A.actor.loss_agg_mode=" + mode).anew(t)
		cut := whole.with("A.actor.ppo_max_token_len_per_gpu=1").anew(t)
		whole.run(t)
		cut.run(t)
		a, b := whole.metrics(t)[0], cut.metrics(t)[0]
		if a["response_length/max"] < 10*a["response_length/min"] {
			t.Fatalf("the responses are too alike in length to tell: %v", a)
		}
		if math.Abs(a["actor/pg_loss"]-b["actor/pg_loss"]) > 1e-12 ||
			!near(a["actor/entropy"], b["actor/entropy"], 1e-12) ||
			!near(a["actor/grad_norm"], b["actor/grad_norm"], 1e-3) || a["actor/grad_norm"] == 0 {
			t.Errorf("%s:\nwhole %v\n  cut %v", mode, a, b)
		}
	}
}

func TestEquivalentModelFilesTrainAlike(t *testing.T) {
	base := tiny(t).with("trainer.total_training_steps=1")
	train := func(spec testmodel.Spec) recipe {
		s := base.with("A.model.path=" + guesser(t, spec)).anew(t)
		s.run(t)
		return s
	}
	plain := train(testmodel.Spec{Config: map[string]any{"rope_theta": 1e6}})
	other := train(testmodel.Spec{
		Config:           map[string]any{"rope_parameters": map[string]any{"rope_type": "default", "rope_theta": 1e6}},
		GenerationConfig: map[string]any{"repetition_penalty": 1.1, "top_k": 20, "temperature": 0.7},
	})
	wantSameRun(t, other, plain, 1)
	for _, s := range []recipe{plain, other} {
		saved := readJSON[struct {
			Theta      float64 `json:"rope_theta"`
			Parameters struct {
				Theta float64 `json:"rope_theta"`
			} `json:"rope_parameters"`
		}](t, filepath.Join(exportIn(s.path(t, runfolder.Checkpoint(1))), "config.json"))
		if saved.Theta != 1e6 || saved.Parameters.Theta != 1e6 {
			t.Errorf("the saved config has %+v", saved)
		}
	}
}

func TestTheGroupFilter(t *testing.T) {
	base := tiny(t).with("algorithm.filter_groups.enable=true", "A.rollout.n=2", "data.gen_batch_size=3")
	for _, metric := range []string{"acc", "score", "seq_reward", "seq_final_reward"} {
		dumps := t.TempDir()
		s := base.with("algorithm.filter_groups.metric="+metric, "trainer.rollout_data_dir="+dumps).anew(t)
		s.run(t)
		rows := readRows[dataset.Generation](t, filepath.Join(dumps, "2.jsonl"))
		if len(rows) != 8 || slices.Min(s.column(t, "train/num_gen_batches")) < 2 {
			t.Fatalf("%s: %d responses from %v rounds", metric, len(rows), s.column(t, "train/num_gen_batches"))
		}
		for pair := range slices.Chunk(rows, 2) {
			if pair[0].Input != pair[1].Input || pair[0].Score == pair[1].Score {
				t.Errorf("%s: kept %+v", metric, pair)
			}
		}
	}

	// From another reference every response has its own penalty, so no group is dropped.
	s := base.with("algorithm.filter_groups.metric=seq_final_reward", "algorithm.use_kl_in_reward=true",
		"data.gen_batch_size=4",
		"A.ref.model.path="+guesser(t, testmodel.Spec{Seed: 9})).anew(t)
	s.run(t)
	s.wantColumn(t, "train/num_gen_batches", 1, 1)

	// The data runs out in fewer steps than it has draws, and that step is still the last.
	s = base.with("algorithm.filter_groups.metric=acc", "trainer.total_training_steps=null",
		"trainer.total_epochs=3").anew(t)
	s.run(t)
	if steps := len(s.metrics(t)); steps >= 15 || s.weights(t, steps) == "" {
		t.Errorf("the run took %d steps", steps)
	}
}

func TestAFilterThatFindsNothingStopsWithACheckpoint(t *testing.T) {
	s := tiny(t).with("trainer.total_training_steps=1")
	s.run(t)
	for _, limit := range []string{"algorithm.filter_groups.max_num_gen_batches=4", "trainer.total_epochs=1"} {
		err := s.with("trainer.total_training_steps=5", "algorithm.filter_groups={enable:true,metric:acc}",
			"A.rollout.top_k=1", limit).try(t.Context(), nil)
		contains(t, fmt.Sprint(err), "step 2: in 4 rounds only 0 of 4 groups", "max_num_gen_batches")
	}
	s = tiny(t).with("trainer.total_training_steps=99", "trainer.save_freq=-1",
		"algorithm.filter_groups={enable:true,metric:acc,max_num_gen_batches:2}", "A.actor.optim.lr=1e-2")
	if err := s.try(t.Context(), nil); err == nil || s.weights(t, len(s.metrics(t))) == "" {
		t.Errorf("a model that has learnt the one answer went on: %v", err)
	}
}

func TestAFilterThatIsSlowToFillABatchSaysSo(t *testing.T) {
	var log strings.Builder
	err := tiny(t).with("algorithm.filter_groups={enable:true,metric:acc,max_num_gen_batches:21}",
		"A.rollout.top_k=1").try(t.Context(), &log)
	contains(t, fmt.Sprint(err), "in 21 rounds")
	contains(t, log.String(), "step 1 has only 0 of 4 groups after 20 rounds", "stops at 21 rounds")
}

func TestTheOverlongPenalty(t *testing.T) {
	dumps := t.TempDir()
	s := tiny(t).with("reward_model.overlong_buffer={enable:true,len:4,penalty_factor:0.5,log:true}",
		"reward_model.reward_kwargs.max_resp_len=13",
		"A.rollout.ignore_eos=true", "trainer.rollout_data_dir="+dumps)
	s.run(t)
	s.wantColumn(t, "critic/overlong_reward/mean", -0.375, -0.375)
	for _, row := range readRows[dataset.Generation](t, filepath.Join(dumps, "1.jsonl")) {
		if row.Score != row.Acc-0.375 {
			t.Errorf("12 tokens, 3 of them in the buffer: %+v", row)
		}
	}
}

func TestAGradientThatIsNotFiniteIsSkipped(t *testing.T) {
	s := tiny(t).with("A.actor.entropy_coeff=1e300", "trainer.save_freq=1")
	contains(t, s.run(t), "step 2: the actor's gradient of mini-batch 1 is not finite")
	s.wantColumn(t, "actor/skipped_updates", 1, 1)
	journal, err := os.ReadFile(s.path(t, runfolder.Metrics))
	must(t, err)
	contains(t, string(journal), `"actor/grad_norm":null`)
	if s.weights(t, 1) != s.weights(t, 2) {
		t.Error("a skipped step changed the weights or the optimizer")
	}
}

func TestTheScheduleCountsUpdatedSteps(t *testing.T) {
	s := tiny(t).with("trainer.total_training_steps=5", "trainer.critic_warmup=3", "A.actor.optim.lr_warmup_steps=2",
		"A.actor.ppo_mini_batch_size=1")
	s.run(t)
	s.wantColumn(t, "actor/lr", 0, 5e-4, 1e-3)
}

func TestValidation(t *testing.T) {
	dumps := t.TempDir()
	s := tiny(t).trees().with(fmt.Sprintf("data.val_files=[%s,%s]",
		questions(t, "openai/gsm8k", 3), questions(t, "treepo/gsm8k", 5)),
		"A.rollout.val_kwargs={n:4,do_sample:true,temperature:1}", "trainer.total_training_steps=3",
		"trainer.test_freq=2",
		"trainer.log_val_generations=2", "trainer.validation_data_dir="+dumps)
	log := s.run(t)
	contains(t, log, "validation at step 0: treepo/gsm8k/acc/mean@4",
		"validation at step 3: openai/gsm8k/acc/maj@4/mean", "  prompt: q0\n")
	if i := strings.IndexFunc(log, func(r rune) bool { return r < ' ' && r != '\n' }); i >= 0 {
		t.Errorf("a control character reached the terminal: %q", log[i:])
	}
	s.wantColumn(t, "step", 0, 1, 2, 3)
	var mean, best []float64
	for _, step := range []string{"0", "2", "3"} {
		right, solved := 0.0, 0.0
		for group := range slices.Chunk(readRows[dataset.Generation](t, filepath.Join(dumps, step+".jsonl"))[12:], 4) {
			sum := group[0].Acc + group[1].Acc + group[2].Acc + group[3].Acc
			right, solved = right+sum, solved+min(sum, 1)
		}
		mean, best = append(mean, right/20), append(best, solved/5)
	}
	s.wantColumn(t, "val-core/treepo/gsm8k/acc/best@4/mean", best...)
	got := s.column(t, "val-aux/treepo/gsm8k/reward/mean@4")
	if !slices.EqualFunc(got, mean, func(a, b float64) bool { return near(a, b, 1e-12) }) {
		t.Errorf("the mean rewards are %v, want %v", got, mean)
	}
	if samples := readRows[dataset.Generation](t, s.path(t, runfolder.Generations)); len(samples) != 6 {
		t.Errorf("%d samples were kept", len(samples))
	}

	// Alone, validation finds the checkpoint, and leaves the run's metrics as they are.
	only := s.with("trainer.val_only=true").run(t)
	contains(t, only, fmt.Sprintf("validation at step 3: treepo/gsm8k/acc/mean@4 %.4f", mean[2]))
	s.wantColumn(t, "step", 0, 1, 2, 3)
	fresh := s.with("trainer.val_only=true").anew(t)
	fresh.run(t)
	fresh.wantColumn(t, "val-core/treepo/gsm8k/acc/best@4/mean", best[0])
}

func TestTreesThatDoNotBranchAreReported(t *testing.T) {
	contains(t, tiny(t).with("A.rollout.infer_mode=tree", "A.rollout.tree_max_token_per_step=200",
		"data.max_response_length=400").run(t), "did not branch")
}

func TestAFilterStopsAfterAPassThatGivesNoGroup(t *testing.T) {
	var log strings.Builder
	err := tiny(t).with("algorithm.filter_groups.enable=true", "A.rollout.top_k=1", "trainer.total_epochs=100000").try(
		t.Context(), &log)
	contains(t, fmt.Sprint(err), "in 64 rounds only 0 of 4 groups", "too easy or too hard")
	if n := strings.Count(log.String(), "rounds of the group filter"); n != 1 {
		t.Errorf("%d warnings:\n%s", n, &log)
	}
}

func TestKeysThatChangeTheWeights(t *testing.T) {
	base := tiny(t).with("trainer.total_training_steps=1", "A.actor.shuffle=true", "A.actor.ppo_mini_batch_size=1",
		"A.actor.entropy_coeff=0.1")
	base.run(t)
	for arg, same := range map[string]bool{
		"A.actor.optim.eps=1e-8": true, "A.actor.optim.override_optimizer_config.eps=1e-3": false,
		"A.rollout.seed=0": true, "A.rollout.seed=1": false,
		"A.actor.data_loader_seed=0": true, "A.actor.data_loader_seed=1": false,
		"A.rollout.max_num_seqs=1": true,
	} {
		s := base.with(arg).anew(t)
		s.run(t)
		if (s.weights(t, 1) == base.weights(t, 1)) != same {
			t.Errorf("%s: the same weights should be %v", arg, same)
		}
	}
}

func TestTheLogNamesCheckpoints(t *testing.T) {
	s := tiny(t).with("trainer.save_freq=1")
	contains(t, s.run(t), "saved "+s.path(t, runfolder.Checkpoint(1)))
}

func TestACheckpointIsAModel(t *testing.T) {
	s := tiny(t).with("trainer.total_training_steps=1")
	s.run(t)
	checkpoint := s.path(t, runfolder.Checkpoint(1))
	byName := s.with("A.model.path=" + checkpoint).anew(t)
	byPath := s.with("A.model.path=" + exportIn(checkpoint)).anew(t)
	byName.run(t)
	byPath.run(t)
	wantSameRun(t, byName, byPath, 1)
}

func TestEveryGrowthRuleTrainsOnTheSamplersBitsAndRepeats(t *testing.T) {
	for _, rule := range []string{"split", "entropy", "adaptive"} {
		s := tiny(t).with("A.rollout.tree_growth="+rule, "A.rollout.n=6", "algorithm.adv_estimator=node")
		s.run(t)
		// A step in which no token has an advantage computes none, so it has neither a gradient nor a gap.
		learning := slices.DeleteFunc(s.column(t, "actor/grad_norm"), func(norm float64) bool { return norm == 0 })
		s.wantColumn(t, "training/rollout_probs_diff_max", make([]float64, len(learning))...)
		if changed := s.column(t, "actor/weights_changed"); changed[0] == 0 {
			t.Errorf("%s changed no weight", rule)
		}
		again := s.anew(t).with("trainer.threads=2", "A.rollout.max_num_seqs=2")
		again.run(t)
		wantSameRun(t, again, s, 2)
	}
}

// Sharing prefixes and skipping what has no advantage may change how the gradient rounds, and nothing else.
func TestIndependentHasPlainSamplingsGradientForLess(t *testing.T) {
	s := tiny(t).with("data.train_batch_size=16", "A.rollout.top_k=12", "A.rollout.n=3")
	want := s.gradient(t)
	got := s.with("A.rollout.tree_growth=independent", "A.rollout.tree_answer_detector=none").gradient(t)
	if gap := relativeGap(got, want); !(gap < 0.02) || got.Sampled >= want.Sampled || got.Trained >= got.Sampled {
		t.Errorf("the gradients differ by %v; %d tokens were sampled and %d trained on, of %d",
			gap, got.Sampled, got.Trained, want.Sampled)
	}
}
