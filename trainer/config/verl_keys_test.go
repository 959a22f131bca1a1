package config

import (
	"strings"
	"testing"

	"treepo/trainer/objective"
)

func TestTodaysSpellingsAreHonoured(t *testing.T) {
	for args, want := range map[string]string{
		"reward.reward_model.enable=true reward.reward_model.model_path=rm": "reward_model.model.path=rm",

		"reward.sandbox_fusion.memory_limit_mb=512": "reward_model.sandbox_fusion.memory_limit_mb=512",
		"sandbox_fusion.memory_limit_mb=512":        "reward_model.sandbox_fusion.memory_limit_mb=512",
		"algorithm.adv_estimator=gae " +
			"critic.fsdp.optimizer_offload=true": "critic.model.fsdp_config.optimizer_offload=true",
		"+A.actor.optim.override_optimizer_config.eps=1e-15":    "A.actor.optim.eps=1.0e-15",
		"+A.model.override_config.max_position_embeddings=4096": "A.model.override_config.max_position_embeddings=4096",
		"A.rollout.max_num_seqs=7":                              "A.rollout.max_num_seqs=7",
		"A.rollout.seed=${oc.select:data.seed,3} data.seed=5":   "A.rollout.seed=5",
		"A.rollout.seed=${oc.select:no.such.key,3}":             "A.rollout.seed=3",
	} {
		c, _ := load(t, words(runnable+args)...)
		wantPrinted(t, c, want)
	}
}

func TestKeysWithoutEffectAreNamed(t *testing.T) {
	for _, arg := range words(
		`reward.num_workers=8 reward.reward_model.enable_resource_pool=true model_engine=dp A.model.lora.merge=true
		A.model.lora_alpha=0 A.rollout.skip_tokenizer_init=true data.validation_shuffle=true
		algorithm.rollout_correction.rollout_is=False trainer.v1.sampler.max_off_policy_threshold=2
		A.rollout.prompt_length=512 A.rollout.response_length=512 trainer.use_v1=true
		trainer.v1.separate_async.parameter_sync_step=2 distillation.enabled=false
		rollout.n=4 skip.rollout.enable=false A.actor.data_loader_seed=1 A.rollout.gpu_memory_utilization=0.6
		A.actor.checkpoint.save_contents=[hf_model] A.actor.megatron.router_replay.mode=R3`) {
		c, notices := load(t, append(words(runnable), arg)...)
		key, _, _ := strings.Cut(arg, "=")
		wantIn(t, notices, key, "no effect")
		if c.Runnable() != nil || len(c.notices(nil)) > 0 {
			t.Errorf("%s: %v, %s", arg, c.Runnable(), notices)
		}
	}
}

func TestVerlsOtherDefaultsAreFollowed(t *testing.T) {
	whole := recipeFile(t, "actor_rollout_ref.model: {lora_rank: 0, lora_alpha: 16, lora: {rank: 8, alpha: 32}}")
	for args, want := range map[string]string{
		"A.model.lora.rank=8":                      "A.model.lora_alpha=32.0",
		"A.model.lora.rank=8 A.model.lora.alpha=4": "A.model.lora_alpha=4.0",
		"A.model.lora_rank=8":                      "A.model.lora_alpha=16.0",
		"trainer.device=npu":                       "trainer.device=auto",
		"model_engine=veomni":                      "A.actor.optim.lr_scheduler_type=cosine",
		"model_engine=torchtitan":                  "critic.optim.lr_scheduler_type=linear",
		"A.actor.optim.decay_type=linear":          "A.actor.optim.lr_scheduler_type=linear",
		whole:                                      "A.model.lora_alpha=32.0",
	} {
		c, _ := load(t, words(runnable+args)...)
		wantPrinted(t, c, want)
	}
}

func TestFeaturesThatTreepoLacksAreRefusedByName(t *testing.T) {
	for _, arg := range words(`reward.reward_manager.name=batch A.rollout.prompt_length=7 A.rollout.response_length=7
		trainer.v1.sampler.custom_sampler.path=a.py algorithm.rollout_correction.rollout_rs=token_k4
		distillation.enabled=true skip.rollout.enable=true A.actor.checkpoint.load_contents=[model]
		A.rollout.engine_kwargs.vllm.hf_overrides.rope_scaling.factor=4 A.actor.megatron.dist_checkpointing_path=a
		A.actor.fsdp_config.qat.enable=true A.actor.optim.decay_type=sqrt data.custom_cls.path=a.py
		A.actor.megatron.override_transformer_config.moe_aux_loss_coeff=0.01
		A.rollout.multi_turn.interaction_config_path=a.yaml`) {
		key, _, _ := strings.Cut(arg, "=")
		if _, _, err := Load(append(words(runnable), arg), nil); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %v", arg, err)
		}
	}
	if _, _, err := Load(words("A.model.lora_rank=4 A.model.lora_alpha=0"), nil); err == nil {
		t.Error("adapters that add nothing were accepted")
	}
}

func TestTheRewardManagerDecidesOnTheOverlongPenalty(t *testing.T) {
	const older = "reward_model.overlong_buffer={enable:true,len:8} "
	const newer = "reward.reward_kwargs.overlong_buffer_cfg={enable:true,len:8} reward.reward_kwargs.max_resp_len=512 "
	penalty := objective.Overlong{MaxLength: 512, Buffer: 8, Factor: 1}
	for args, want := range map[string]struct {
		overlong objective.Overlong
		warns    bool
	}{
		older: {penalty, false},
		older + "reward_model.reward_manager=dapo":  {penalty, false},
		older + "reward_model.reward_manager=naive": {warns: true},
		older + "reward.reward_manager.name=naive":  {warns: true},
		newer: {warns: true},
		newer + "reward.reward_manager.name=dapo":  {penalty, false},
		newer + "reward.reward_manager.name=prime": {warns: true},
	} {
		c, notices := load(t, words(runnable+args+" reward_model.overlong_buffer.penalty_factor=1")...)
		if c.Overlong() != want.overlong || strings.Contains(notices, "overlong penalty") != want.warns {
			t.Errorf("%s: %+v\n%s", args, c.Overlong(), notices)
		}
	}
}

func TestANullGivesWayToTheKeysOtherName(t *testing.T) {
	c, _ := load(t, recipeFile(t,
		"reward_model: {enable: null, model: {path: null}}\nreward.reward_model: {enable: true, model_path: rm}"))
	wantPrinted(t, c, "reward_model.enable=true", "reward_model.model.path=rm")
}

func TestTokenSumHasNoDivisor(t *testing.T) {
	c, _ := load(t, words("A.actor.loss_agg_mode=token-sum")...)
	mode := c.ActorRolloutRef.Actor.LossAggMode
	if weights, err := c.LossWeights(mode, [][]int32{{1}, {1, 1}}); err != nil || weights[0] != 1 || weights[1] != 1 {
		t.Errorf("weights: %v, %v", weights, err)
	}
}

func TestTheDefaultDepthDoesNotCutResponses(t *testing.T) {
	for length, depth := range map[string]string{"100": "6", "3072": "6", "3073": "7", "8192": "16"} {
		c, _ := load(t, words("A.rollout.tree_growth=split data.max_response_length="+length)...)
		wantPrinted(t, c, "A.rollout.tree_max_depth="+depth)
	}
}
