package config

import (
	"slices"
	"strings"

	"treepo/internal/options/dotted"
	"treepo/trainer/objective"
	"treepo/tree"
)

const (
	estimatorKey      = "algorithm.adv_estimator"
	inputTokenizerKey = "reward_model.model.input_tokenizer"
	managerKey        = "reward.reward_manager.name"
	modelEngineKey    = "model_engine"
	otbEstimator      = "optimal_token_baseline"
	forkEstimator     = "fork"
	treeEstimator     = "tree_reinforce_plus_plus_baseline"
)

// A feature is a part of training that a config turns on or leaves off.
type feature struct {
	on   bool
	keys []string // patterns of the keys that have no effect while it is off
}

func (c *Config) features() []feature {
	a, algorithm := &c.ActorRolloutRef.Actor, &c.Algorithm
	estimator := algorithm.AdvEstimator
	runsGAE := estimator == "gae" || estimator == customEstimator && c.UsesCritic()
	var primeKeys []string
	for _, f := range dotted.Fields(&c.Prime) {
		primeKeys = append(primeKeys, f.Key)
	}
	return append(c.agentFeatures(), []feature{
		{on: c.growth() != "", keys: under(rollout, "tree_*")},
		{
			on:   estimator == treeEstimator,
			keys: []string{"algorithm.adv_estimator_param.*", actor + "tree_subgroup_opt"},
		},
		{on: strings.HasPrefix(estimator, "grpo"), keys: under("algorithm.", "norm_adv_by_std_in_grpo")},
		{on: a.UseKLLoss, keys: under(actor, "kl_loss_coef kl_loss_type")},
		{on: c.KLPenalty() != nil, keys: under("algorithm.", "kl_penalty kl_ctrl.*")},
		{on: c.UsesReference(), keys: under(roles, "ref.model.path")},
		{
			on: a.LossAggMode == "seq-mean-token-sum-norm" ||
				c.UsesCritic() && c.Critic.LossAggMode == "seq-mean-token-sum-norm",
			keys: under(actor, "loss_scale_factor"),
		},
		{on: a.Optim.LRSchedulerType == "cosine", keys: under(actor, "optim.num_cycles")},
		{on: a.Optim.LRSchedulerType != "constant", keys: under(actor, "optim.min_lr_ratio")},
		{on: algorithm.FilterGroups.Enable, keys: under("", "algorithm.filter_groups.m* data.gen_batch_size")},
		{
			on: c.RewardModel.OverlongBuffer.Enable,
			keys: under("reward_model.",
				"overlong_buffer.l* overlong_buffer.penalty_factor reward_kwargs.max_resp_len"),
		},
		{on: c.ActorRolloutRef.Rollout.ValKwargs.DoSample, keys: under(rollout, "val_kwargs.t*")},
		{on: c.Trainer.ResumeMode == "resume_path", keys: under("trainer.", "resume_from_path")},
		{on: c.Trainer.SaveCheckpoints, keys: under("trainer.", "save_freq save_interval_minutes max_*_ckpt_to_keep")},
		{on: c.Trainer.ServePort >= 0, keys: under("trainer.", "serve_host")},
		{on: c.Nano.Enable, keys: under("nano.", "warmup_* task")},
		{on: c.Distillation.Enabled, keys: under("distillation.", "*")},
		{on: c.Distillation.UsePolicyGradient, keys: under("distillation.", "*clip_ratio_*")},
		{on: c.SFT.Enable, keys: under("sft.", "*")},
		{on: c.Async() != nil, keys: under("trainer.v1.", "sampler.*")},
		{on: c.Trainer.V1.TrainerMode == "colocate_async", keys: under("trainer.v1.", "colocate_async.*")},
		{on: c.Trainer.V1.TrainerMode == "separate_async", keys: under("trainer.v1.", "separate_async.*")},
		{on: algorithm.RolloutCorrection.BypassMode, keys: under(correction, "loss_type")},
		{on: algorithm.RolloutCorrection.weighs(), keys: under(correction, "rollout_is*")},
		{on: isOn(algorithm.RolloutCorrection.RS), keys: under(correction, "rollout_rs_threshold")},
		{on: c.Policy().Surrogate != objective.REINFORCE, keys: under(actor, "policy_loss.loss_mode clip_ratio*")},

		{on: estimator == customEstimator, keys: under(advantageHook, "*")},
		{on: c.growth() == tree.Custom, keys: under(growthHook, "*")},
		{on: runsGAE, keys: under("algorithm.", "lam")},
		{on: runsGAE || estimator == "reinforce_plus_plus", keys: under("algorithm.", "gamma")},
		{on: estimator == "node", keys: under("algorithm.", "node_prior")},
		{on: estimator == otbEstimator, keys: under("algorithm.", "zero_tail")},
		{on: a.LossMode == "vanilla", keys: under(actor, "clip_ratio_c")},
		{on: c.UsesCritic(), keys: under("", "critic.* trainer.max_critic_ckpt_to_keep")},
		{on: c.UsesPrime(), keys: primeKeys},
		{on: !c.UsesPrime(), keys: under("", "algorithm.use_kl_in_reward reward_model.overlong_buffer.*")},
		{on: c.managerPenalizes(), keys: under("reward_model.", "overlong_buffer.* reward_kwargs.max_resp_len")},
		{on: a.Shuffle, keys: under(actor, "data_loader_seed")},
		{on: c.Critic.Shuffle, keys: under("critic.", "data_loader_seed")},
		{on: c.RewardModel.Enable, keys: under("reward_model.", "model.*")},
		{on: c.UsesRewardModel(), keys: under("reward_model.", "model.input_tokenizer max_length rule_weight")},
		{
			on:   c.UsesLoRA() && c.ActorRolloutRef.Model.LoRAAdapterPath == "",
			keys: under(model, "lora_alpha target_modules exclude_modules"),
		},
		{on: c.Rewards.Sandbox.URL != "", keys: under("reward_model.", "sandbox_fusion.m*")},
		{on: c.Rewards.Sandbox.URL == "", keys: under("rewards.code.", "memory_limit_mb processes python sandbox")},
		{
			on:   c.Rewards.Custom.Path != "",
			keys: under("custom_reward_function.", "name python timeout_score reward_kwargs.*"),
		},
		{on: c.Rewards.Safety.JudgeURL != "", keys: under("rewards.safety.", "judge_model judge_prompt")},
		{on: c.Rewards.Writing.LanguageToolURL != "", keys: under("rewards.writing.", "language")},
	}...)
}

// idle reports whether key belongs to a feature that is off.
func idle(features []feature, key string) bool {
	return slices.ContainsFunc(features, func(f feature) bool {
		return !f.on && slices.ContainsFunc(f.keys, func(pattern string) bool { return dotted.Match(pattern, key) })
	})
}
