package config

import (
	"slices"
	"strings"

	"treepo/internal/dotted"
)

// Sections, as prefixes of keys.
const (
	roles   = "actor_rollout_ref."
	model   = roles + "model."
	actor   = roles + "actor."
	rollout = roles + "rollout."
)

// An alias is another spelling of a key, or of a section if it ends in a dot.
type alias struct{ old, current string }

func aliases() []alias {
	list := []alias{
		{"reward.custom_reward_function.", "custom_reward_function."},
		{"reward.reward_model.", "reward_model."},
		{"reward_model.reward_kwargs.overlong_buffer_cfg.", "reward_model.overlong_buffer."},
		{"custom_reward_function.overlong_buffer.", "reward_model.overlong_buffer."},
		{model + "lora.rank", model + "lora_rank"},
		{model + "lora.alpha", model + "lora_alpha"},
		{roles + "tree_random_first_div_max", rollout + "tree_random_first_div_max"},
		{rollout + "repetition_es_policy", rollout + "tree_repetition_es_policy"},
		{actor + "optim.clip_grad", actor + "grad_clip"},
		{actor + "megatron.optimizer_offload", actor + "fsdp_config.optimizer_offload"},
		{"critic.megatron.optimizer_offload", "critic.model.fsdp_config.optimizer_offload"},
		{"critic.optim.clip_grad", "critic.grad_clip"},
		{"reward_model.model.optim.clip_grad", "reward_model.model.optim.grad_clip"},
	}
	for _, optim := range []string{actor + "optim.", "critic.optim.", "reward_model.model.optim."} {
		list = append(list, alias{optim + "warmup_style", optim + "lr_scheduler_type"}, alias{optim + "lr_decay_style", optim + "lr_scheduler_type"})
	}
	return list
}

// canonical returns today's spelling of a key.
func canonical(key string) string {
	for _, a := range aliases() {
		if rest, ok := strings.CutPrefix(key, a.old); ok && (rest == "" || strings.HasSuffix(a.old, ".")) {
			key = a.current + rest
		}
	}
	return key
}

// A foreign is a set of verl's keys that no field holds.
type foreign struct {
	about    string   // what they do in verl
	patterns []string // * is any text
	// harmless lists the values besides null that change no result; any other is
	// refused. If it is nil, the keys never have an effect.
	harmless []string
}

func under(prefix, names string) []string {
	keys := strings.Fields(names)
	for i := range keys {
		keys[i] = prefix + keys[i]
	}
	return keys
}

func foreigns() []foreign {
	onlyNull, off := []string{}, []string{"false"}
	return []foreign{
		{"placement on GPUs and nodes", slices.Concat(
			under("*.", "nnodes strategy fsdp_config.* megatron.* optim.override_optimizer_config.*offload* overlap_cpu_optimizer_d2h_h2d use_precision_aware_optimizer"),
			under("trainer.", "n_gpus_per_node balance_batch use_legacy_worker_impl"),
			under(roles, "hybrid_engine nccl_timeout"),
			under("", "reward_model.n_gpus_per_node *_parallel_size *_offload ray_kwargs.* ray_init.* transfer_queue.*")), nil},
		{"how batches are cut", under("",
			"*micro_batch_size *micro_batch_size_per_gpu *use_dynamic_bsz *log_prob_max_token_len_per_gpu *forward_max_token_len_per_gpu data.val_batch_size"), nil},
		{"kernels and loading", slices.Concat(
			under("*.", `use_remove_padding use_fused_kernels fused_kernel_options.* use_liger use_torch_compile tiled_mlp.* entropy_from_logits_with_chunking
				entropy_checkpointing sum_pi_squared_checkpointing use_shm trust_remote_code checkpoint.*`),
			under(actor, "calculate_entropy use_prefix_grouper"), under("reward_model.", "model.enable_gradient_checkpointing")), nil},
		{"the inference engine", under(rollout, `name mode dtype gpu_memory_utilization max_num_batched_tokens max_num_seqs enforce_eager free_cache_engine
			enable_chunked_prefill enable_prefix_caching load_format layered_summon multi_stage_wake_up cudagraph_capture_sizes calculate_log_probs
			disable_log_stats engine_kwargs.* checkpoint_engine.* agent.num_workers tree_cal_entropy cal_prob_block_size`), nil},
		{"workers and profilers", slices.Concat(
			under("reward_model.", "use_reward_loop num_workers launch_reward_fn_async rollout.*"),
			under("data.", "return_raw_chat dataloader_num_workers filter_overlong_prompts_workers"),
			under("", "*.profiler.* global_profiler.*")), nil},
		{"details of features that are refused", slices.Concat(
			under("algorithm.", "pf_ppo.* rollout_correction.*"),
			under(roles, "rollout.multi_turn.* model.mtp.* actor.router_replay.*"),
			under(actor+"policy_loss.", "clip_cov_* kl_cov_ratio ppo_kl_coef")), nil},

		{"another optimizer", under("*.", "optim.optimizer"), []string{"AdamW", "adam"}},
		{"reweighted sampling", under("algorithm.", "use_pf_ppo"), off},
		{"a correction for a sampler and a trainer that disagree", under("algorithm.rollout_correction.", "rollout_is rollout_rs bypass_mode"), off},
		{"multi-turn rollouts", under(rollout, "multi_turn.enable"), off},
		{"an agent loop", under(rollout, "agent.default_agent_loop"), []string{"single_turn_agent"}},
		{"a quantized sampler", under(rollout, "quantization"), onlyNull},
		{"multi-token prediction", under(model, "mtp.enable"), off},
		{"replayed expert routing", under(actor, "router_replay.mode"), []string{"disabled"}},
		{"images", under("data.", "image_key"), []string{"images"}},
		{"videos", under("data.", "video_key"), []string{"videos"}},
		{"a vision tower", under(actor, "freeze_vision_tower"), off},
		{"a Python hook", under("", "data.custom_cls.* data.sampler.* data.datagen.* *.external_lib"), onlyNull},
		{"another reward manager", under("reward_model.", "reward_manager"), []string{"naive", "prime", "dapo"}},
		{"a change to the model's config.json", under("*.", "override_config.*"), onlyNull},
		{"dropout", under("*.", "override_config.*dropout override_config.*pdrop"), []string{"0"}},
		{"Megatron's LoRA", under(model, "lora.*"), []string{"false", "0"}},
		{"LoRA on the critic", under("critic.", "model.lora_rank"), []string{"0"}},
		{"checkpoints on HDFS", under("trainer.", "default_hdfs_dir"), onlyNull},
		{"a budget that makes a tree depend on its batch", under(rollout, "tree_total_budget_policy"), []string{"by_response_traj"}},
		{"forks inside a segment", under(rollout, "tree_fallback_window_size"), []string{"-1", "${" + rollout + "tree_max_token_per_step}"}},
		{"another rule for growing trees", under(rollout,
			"tree_max_response_token tree_min_width tree_traj_filter_min_len tree_minimum_requests_per_gpu div_temp_scheduler"), []string{"-1"}},
	}
}

// findForeign returns the set whose pattern fits key most exactly.
func findForeign(key string) (best foreign, found bool) {
	most := 0
	for _, f := range foreigns() {
		for _, pattern := range f.patterns {
			if dotted.Match(pattern, key) && dotted.Exactness(pattern) > most {
				best, most = f, dotted.Exactness(pattern)
			}
		}
	}
	return best, most > 0
}
