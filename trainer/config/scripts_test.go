package config

import (
	"reflect"
	"strings"
	"testing"

	"treepo/trainer/advantage"
	"treepo/trainer/objective"
	"treepo/tree"
)

const runnable = "A.model.path=m data.train_files=t.parquet algorithm.adv_estimator=grpo A.rollout.n=8 "

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, strings.ReplaceAll(part, "A.", roles)) {
			t.Errorf("%q is missing from: %s", part, text)
		}
	}
}

func TestScriptInVerlsManner(t *testing.T) {
	c, notices := load(t, words(runnable+`--config-path config --config-name=ppo_megatron_trainer.yaml
		A.actor.use_kl_loss=True A.actor.kl_loss_coef=0.01 A.actor.kl_loss_type=k3+
		A.actor.ppo_micro_batch_size_per_gpu=4
		A.actor.optim.lr_warmup_steps_ratio=0.25 A.actor.optim.warmup_style=cosine A.actor.optim.min_lr_ratio=0.1
		A.actor.megatron.pipeline_model_parallel_size=2
		+A.actor.optim.override_optimizer_config.optimizer_offload_fraction=1
		A.actor.checkpoint.save_contents=[model,extra] A.rollout.name=sglang
		A.rollout.multi_turn.enable=False A.rollout.multi_turn.max_user_turns=2
		+A.model.override_config.attention_dropout=0. A.model.lora_alpha=32
		A.model.tokenizer_path=m data.image_key=images
		A.actor.loss_agg_mode=seq-mean-token-sum-norm data.max_response_length=50 trainer.nnodes=1 trainer.nnodes=2
		critic.optim.lr=1e-5 critic.model.lora_rank=8 critic.anything=1 trainer.logger=["console","mlflow"]
		A.rollout.tensor_model_parallel_size=2`)...)
	if err := c.Runnable(); err != nil {
		t.Error(err)
	}
	wantIn(t, notices, "--config-path", "A.rollout.name", "A.model.lora_alpha", "critic.optim.lr", "critic.anything",
		"names mlflow")
	if strings.Count(notices, "lora_alpha") != 1 || strings.Contains(notices, "kl_loss") {
		t.Errorf("notices: %s", notices)
	}
	wantPrinted(t, c, "trainer.nnodes=2", "A.actor.checkpoint.save_contents=[model, extra]",
		"A.actor.optim.lr_scheduler_type=cosine")
	kl, _ := objective.ParseKL("k3+")
	if got := c.Policy(); got != (objective.Policy{ClipLow: 0.2, ClipHigh: 0.2, ClipC: 3, KL: kl, KLCoef: 0.01}) {
		t.Errorf("policy: %+v", got)
	}
	got := c.ActorRolloutRef.Actor.Optim.Schedule(10)
	if got != (objective.Schedule{LR: 1e-6, Warmup: 2, Steps: 10, Cycles: 0.5, MinRatio: 0.1}) {
		t.Errorf("schedule: %+v", got)
	}
	mode := c.ActorRolloutRef.Actor.LossAggMode
	if weights, err := c.LossWeights(mode, [][]int32{{1}, {1, 1}}); err != nil || weights[1] != 0.01 {
		t.Errorf("weights: %v, %v", weights, err)
	}
	options, params := c.TrainSampling()
	if options != tree.Plain(8, 50) || params.Temperature != 1 || c.KLPenalty() != nil {
		t.Errorf("sampling: %+v, %+v", options, params)
	}
}

func TestScriptInTinyZerosManner(t *testing.T) {
	args := words(
		`A.model.path=base data.train_files=train.parquet data.val_batch_size=64 A.actor.ppo_micro_batch_size=2
		critic.model.path=base critic.ppo_micro_batch_size=2 algorithm.kl_ctrl.kl_coef=0.002
		+trainer.val_before_train=False
		trainer.default_hdfs_dir=null trainer.logger=[wandb] A.rollout.tensor_model_parallel_size=`)
	c, notices := load(t, args...)
	wantIn(t, notices, "set algorithm.use_kl_in_reward=true")
	wantPrinted(t, c, "algorithm.adv_estimator=gae", "critic.optim.lr=1.0e-05", "critic.ppo_mini_batch_size=256")
	if err := c.Runnable(); err != nil || !c.UsesCritic() {
		t.Errorf("gae: %v", err)
	}
	c, notices = load(t,
		append(args, words(runnable+"algorithm.use_kl_in_reward=true algorithm.kl_ctrl.type=adaptive")...)...)
	kl, _ := objective.ParseKL("kl")
	err := c.Runnable()
	if err != nil || strings.Contains(notices, "kl_coef") ||
		*c.KLPenalty() != (objective.Penalty{KL: kl, Coef: 0.002, Target: 0.1, Horizon: 10000}) {
		t.Errorf("with grpo: %v, %s, %+v", err, notices, c.KLPenalty())
	}
}

func TestScriptInTreePOsManner(t *testing.T) {
	c, notices := load(t,
		words(runnable+`algorithm.adv_estimator=tree_reinforce_plus_plus_baseline data.max_response_length=3072
		+A.rollout.infer_mode=tree +A.rollout.tree_max_width=16 +A.rollout.tree_max_depth=12
		+A.rollout.tree_max_token_per_step=256
		+A.rollout.tree_fixed_step_div=3 +A.tree_random_first_div_max=8 +A.rollout.tree_random_first_div_min=4
		+A.rollout.repetition_es_policy=most_prioritized +A.rollout.tree_boxed_eos_policy=boxed_and_eos_first
		+A.rollout.tree_divergence_budget_control=by_random_div_1to3 +A.rollout.tree_div_policy=logprob_weighted_div
		+A.rollout.tree_logprob_div_temperature=2
		+A.rollout.tree_fallback_traj_policy=soft_boxed_and_eos +A.rollout.tree_fallback_policy=block
		+A.rollout.tree_max_fallback_window=5 +A.rollout.tree_answer_detector=answer_tags
		+A.rollout.tree_force_answer_remaining_token=64
		+A.rollout.tree_answer_start_tag=<answer> +A.rollout.tree_n_logprob=20 +A.rollout.tree_cal_entropy=True
		+A.rollout.tree_fallback_window_size=256 +A.rollout.tree_max_response_token=-1
		+A.rollout.tree_total_budget_policy=by_response_traj
		+A.actor.tree_subgroup_opt=12 +algorithm.adv_estimator_param.subtree_std_ds=True
		+algorithm.adv_estimator_param.adv_weight_strategy=group_size
		A.rollout.val_kwargs.n=4 A.rollout.val_kwargs.do_sample=True
		A.rollout.val_kwargs.temperature=0.6 A.rollout.stop=</answer>
		algorithm.filter_groups.enable=True algorithm.filter_groups.metric=acc reward_model.reward_manager=dapo
		+reward_model.reward_kwargs.overlong_buffer_cfg={enable:True,len:256,penalty_factor:1.0}`)...)
	if err := c.Runnable(); err != nil || strings.Contains(notices, "\n") {
		t.Error(err, notices)
	}
	want := tree.Options{
		MaxWidth: 16, FixedStepWidth: 3, MaxTokenPerStep: 256, MaxDepth: 12, MaxTokens: 3072, RandomFirstDivMin: 4,
		RandomFirstDivMax:       8,
		DivergenceBudgetControl: "by_random_div_1to3", DivergencePolicy: "logprob_weighted_div",
		LogprobDivTemperature: 2,
		FallbackTrajPolicy:    "soft_boxed_and_eos", FallbackPolicy: "block", MaxFallbackWindow: 5,
		AnswerDetector: "answer_tags", BoxedEOSPolicy: "boxed_and_eos_first", RepetitionESPolicy: "most_prioritized",
		ForceAnswerRemainingToken: 64, AnswerStartTag: "<answer>", EntropyTopK: 20, Growth: "treepo",
	}
	if got, _ := c.TrainSampling(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	got, params := c.ValSampling()
	if got != tree.Plain(4, 3072) || params.Temperature != 0.6 || !params.IncludeStop || len(params.Stop) != 1 {
		t.Errorf("validation: %+v, %+v", got, params)
	}
	if got := c.Advantage(); got != (advantage.Options{
		Estimator: treeEstimator, NormByStd: true, Levels: 12, WeighBySize: true, SkipEqual: true, Gamma: 1, Lambda: 1,
		ProcessCoef: 5, OutcomeCoef: 5, NodePrior: 1,
	}) {
		t.Errorf("advantage: %+v", got)
	}
	if got := c.Overlong(); got != (objective.Overlong{MaxLength: 3072, Buffer: 256, Factor: 1}) {
		t.Errorf("overlong: %+v", got)
	}
}

func TestPrimesKeysSelectItsDefaults(t *testing.T) {
	c, _ := load(t, words("A.model.path=m algorithm.adv_estimator=rloo reward_model.model.update=after")...)
	wantPrinted(t, c, words(`A.rollout.n=4 data.truncation=right reward_model.enable=true reward_model.model.ref_path=m
		reward_model.model.optim.weight_decay=0.0 reward_model.model.optim.grad_clip=10.0`)...)
	c, _ = load(t, words("algorithm.adv_estimator=rloo reward_model.model.path=rm")...)
	wantPrinted(t, c, words("A.rollout.n=1 reward_model.enable=false data.oversample_factor=")...)
}

func TestPrimeSaysWhatItPassesOver(t *testing.T) {
	c, notices := load(t, words(runnable+"algorithm.adv_estimator=prime algorithm.use_kl_in_reward=true")...)
	wantIn(t, notices, "no effect in this run: algorithm.use_kl_in_reward")
	if c.UsesReference() || c.UsesRewardModel() || c.Advantage().Estimator != "prime" {
		t.Errorf("got %+v", c)
	}
}

func TestANullInputTokenizerIsNotTheDefault(t *testing.T) {
	for args, want := range map[string]string{
		"": "actor", inputTokenizerKey + "=null": "", inputTokenizerKey + "=m": "m",
	} {
		if c, _ := load(t, words(runnable+"reward_model.enable=true "+args)...); c.RewardModel.InputTokenizer != want {
			t.Errorf("%q gives %q", args, c.RewardModel.InputTokenizer)
		}
	}
}

func TestARecipeExtendsABuiltInOne(t *testing.T) {
	c, notices := load(t,
		recipeFile(t, "extends: countdown-nano-ppo\nactor_rollout_ref.actor.optim.warmup_style: constant"),
		"nano.warmup_steps=3")
	wantPrinted(t, c,
		words(
			"algorithm.adv_estimator=gae A.rollout.n=8 A.actor.optim.lr_scheduler_type=constant "+
				"nano.warmup_steps=3")...)
	if notices != "" {
		t.Error(notices)
	}
}

func TestTreeDefaultsAreARequests(t *testing.T) {
	c, _ := load(t, words("A.rollout.infer_mode=tree A.rollout.n=8")...)
	want := tree.DefaultOptions()
	want.MaxTokens = 512
	if got, _ := c.TrainSampling(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestRunnableRefusesByName(t *testing.T) {
	for _, arg := range words("reward_model.enable=true A.model.path= data.train_files=[]") {
		c, _ := load(t, append(words(runnable), arg)...)
		key, _, _ := strings.Cut(arg, "=")
		if err := c.Runnable(); err == nil || !strings.HasPrefix(err.Error(), key+" ") {
			t.Errorf("%s: %v", arg, err)
		}
	}
	c, _ := load(t, words("nano.enable=true algorithm.adv_estimator=grpo_vectorized")...)
	if err := c.Runnable(); err != nil {
		t.Error(err)
	}
	c.Data.TrainBatchSize = 0
	if c.Runnable() == nil {
		t.Error("a field assigned out of range is accepted")
	}
}

func TestWarnings(t *testing.T) {
	const branching = runnable + "A.rollout.infer_mode=tree A.rollout.tree_max_token_per_step=128 "
	for args, want := range map[string]string{
		"": "",
		"A.rollout.tree_fixed_step_div=8 A.tree_random_first_div_max=4": "",
		"A.rollout.tree_max_token_per_step=512":                         "fits in one segment",
		"A.rollout.tree_max_depth=1":                                    "cannot branch",
		"A.rollout.tree_max_depth=2":                                    "end at 256 tokens",
		"A.rollout.n=2":                                                 "starts all 2",
		"A.rollout.tree_divergence_budget_control=by_random_div_8to9":   "starts all 8",
		"A.rollout.n=1":                                                 "no baseline",
		"A.rollout.do_sample=false":                                     "greedy",
		"A.rollout.tree_force_answer_remaining_token=384":               "forced in the first segment",
		"A.rollout.infer_mode=vanilla": "no effect in this run: " +
			"A.rollout.tree_max_token_per_step",
	} {
		_, notices := load(t, words(branching+args)...)
		wantIn(t, notices, want)
		if want == "" && notices != "" {
			t.Errorf("%q: %s", args, notices)
		}
	}
}
