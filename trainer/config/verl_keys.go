package config

import (
	"slices"
	"strings"

	"treepo/internal/options/dotted"
)

// A verlOnlyKey is a family of verl's keys that no field holds. treepo ignores them, or refuses them if they would
// change the result.
type verlOnlyKey struct {
	about    string   // what they do in verl
	patterns []string // * is any text
	// harmless lists the values, besides null, that change no result. If it is nil, every value is harmless.
	harmless []string
}

func under(prefix, names string) []string {
	keys := strings.Fields(names)
	for i := range keys {
		keys[i] = prefix + keys[i]
	}
	return keys
}

// verlOnlyKeys covers each key in the default configs of verl 0.6.1 to 0.9.1.
func verlOnlyKeys() []verlOnlyKey {
	return slices.Concat(keysWithoutEffect(), refusedKeys())
}

func keysWithoutEffect() []verlOnlyKey {
	keys := func(about string, patterns ...[]string) verlOnlyKey {
		return verlOnlyKey{about: about, patterns: slices.Concat(patterns...)}
	}
	return []verlOnlyKey{
		keys("placement on GPUs and nodes",
			under("*.",
				`nnodes n_gpus_per_node strategy nccl_timeout fsdp.* fsdp_config.* megatron.* veomni.* torchtitan.*
				optim.override_optimizer_config.*offload* overlap_cpu_optimizer_d2h_h2d use_precision_aware_optimizer
				optim.use_layer_wise_distributed_optimizer`),
			under("trainer.", "balance_batch use_legacy_worker_impl use_v1 ray_wait_register_center_timeout"),
			under(roles, "hybrid_engine rollout.disaggregation.*"),
			under("", `reward_model.enable_resource_pool *_parallel_size *_offload ray_kwargs.* ray_init.*
				transfer_queue.*`)),
		keys("how batches are cut and ordered",
			under("*", `micro_batch_size micro_batch_size_per_gpu use_dynamic_bsz log_prob_max_token_len_per_gpu
				forward_max_token_len_per_gpu .pad_to_length`),
			under("data.", "val_batch_size validation_shuffle"),
			under("algorithm.", "filter_groups.max_inflight_gen_batches")),
		keys("kernels and loading",
			under("*.",
				`use_remove_padding use_fused_kernels fused_kernel_options.* use_liger use_torch_compile tiled_mlp.*
				entropy_from_logits_with_chunking entropy_from_logits_chunk_size entropy_checkpointing
				sum_pi_squared_checkpointing use_shm trust_remote_code checkpoint.* override_config.attn_implementation
				optim.override_optimizer_config.fused optim.override_optimizer_config.foreach
				optim.use_checkpoint_opt_param_scheduler model.lora.merge`),
			under(actor, "calculate_entropy use_prefix_grouper use_rollout_log_probs"),
			under("reward_model.", "model.enable_gradient_checkpointing"),
			under("trainer.", "del_local_ckpt_after_load esi_redundant_time")),
		keys("the inference engine",
			under(rollout,
				`name mode dtype max_num_batched_tokens enforce_eager free_cache_engine enable_chunked_prefill
				enable_prefix_caching load_format layered_summon multi_stage_wake_up cudagraph_capture_sizes
				calculate_log_probs logprobs_mode disable_log_stats engine_kwargs.*
				checkpoint_engine.*
				tree_cal_entropy cal_prob_block_size skip_tokenizer_init full_determinism scheduling_policy
				router_config_path standalone_gpu_memory_utilization
				update_weights_bucket_megabytes layer_name_map.*`)),
		keys("the sampler's share of the GPU: it has the trainer's weights, and kv_cache_memory sizes its cache",
			under(rollout, "gpu_memory_utilization")),
		keys("replayed expert routing: on the same weights, sampler and trainer pick the same experts anyway",
			under("*.", "router_replay.*"), under(rollout, "enable_rollout_routing_replay")),
		keys("workers, profilers and traces",
			under("reward_model.", "use_reward_loop num_workers launch_reward_fn_async rollout.*"),
			under("data.", `return_raw_chat return_raw_input_ids return_full_prompt dataloader_num_workers
				filter_overlong_prompts_workers`),
			under(rollout, "trace.* prometheus.* moe_load_balance_metrics_interval"),
			under("", "reward.num_workers *.profiler.* global_profiler.*")),
		keys("what verl fills in or never reads",
			under("*.", "_target_ rollout_n optim.total_training_steps"),
			under(roles, "ref.optim.* rollout.mtp rollout.qat"),
			under("", "hydra.* rollout.n data.tokenizer"),
			under("critic.model.", "tokenizer_path custom_chat_template")),
		keys("details of features that are refused, or of how verl runs them",
			under("algorithm.", "pf_ppo.* rollout_correction.*"),
			under(rollout, "multi_turn.* quantization_config_file"),
			under(roles, "actor.qat.* rollout.skip.* rollout.skip_dump_dir"),
			under(actor, `tau_pos tau_neg policy_loss.clip_cov_* policy_loss.kl_cov_ratio policy_loss.ppo_kl_coef
				policy_loss.dro_beta`),
			under("*.", `model.mtp.* optim.muon_* optim.lr_wsd_* model.lora.dropout_position model.lora.a2a_experimental
				model.lora.freeze_*`),
			under("critic.model.", "lora_alpha lora.alpha target_modules exclude_modules"),
			under("data.", `custom_cls.name tool_config_path function_tool_path image_patch_size
				return_multi_modal_inputs`),
			under("data.", "mm_processor_kwargs.* continuous_token.*"),
			under("", "reward.reward_manager.module.* trainer.v1.* async_training.* distillation.* skip.*")),
	}
}

func refusedKeys() []verlOnlyKey {
	unless := func(about string, patterns []string, harmless ...string) verlOnlyKey {
		return verlOnlyKey{about: about, patterns: patterns, harmless: append([]string{}, harmless...)}
	}
	const off = "false"
	return []verlOnlyKey{
		unless("another optimizer", under("*.optim.", "optimizer name"), "AdamW", "adam"),
		unless("another optimizer", under("*.optim.", "optimizer_impl override_optimizer_config"), "torch.optim"),
		unless("an optimizer of less precision",
			under("*.optim.", "main_grads_dtype exp_avg_dtype exp_avg_sq_dtype"), "fp32"),
		unless("another schedule",
			under("*.optim.", "lr_warmup_init lr_start min_lr lr_min min_lr_factor lr_decay_steps"), "0"),
		unless("another schedule", under("*.optim.", "zero_indexed_step"), "true"),
		unless("another schedule", under("*.optim.", "lr_decay_ratio"), "1"),
		unless("a schedule for the weight decay", under("*.optim.", "weight_decay_incr_style"), "constant"),
		unless("a divisor other than the actor's", under("critic.", "loss_scale_factor"),
			"${"+actor+"loss_scale_factor}"),
		unless("a length other than data.max_prompt_length", under(rollout, "prompt_length"),
			"${data.max_prompt_length}"),
		unless("a length other than data.max_response_length", under(rollout, "response_length"),
			"${data.max_response_length}"),
		unless("reweighted sampling", under("algorithm.", "use_pf_ppo"), off),
		unless("rollouts that are cut short", under(rollout, "over_sample_rate"), "0"),
		unless("rollouts that are replayed from a file",
			under("", "skip.*.enable "+rollout+"skip.enable "+rollout+"skip_rollout"), off),
		unless("tokens that are carried from turn to turn", under("data.", "continuous_token.enable"), off),
		unless("weights that start at random", under("*.", "load_weight"), "true"),
		unless("a frozen router", under("*.", "override_config.moe_config.freeze_moe_router"), off),
		unless("an agent loop in verl's own classes", under(rollout+"agent.", "agent_loop_config_path"),
			"single_turn_agent"),
		unless("a quantized sampler (but see actor_rollout_ref.model.precision)", under(rollout, "quantization")),
		unless("quantization-aware training", under("*.",
			"actor.qat.enable fsdp_config.qat.enable fsdp.qat.enable megatron.qat.enable"), off),
		unless("multi-token prediction", under("*.", "model.mtp.enable"), off),
		unless("a sampler whose model is not the trainer's", under(rollout+"engine_kwargs.*", `hf_overrides*
			rope_scaling* rope_theta json_model_override_args* override_generation_config* quantization kv_cache_dtype
			logits_processors`), "auto", "[]"),
		unless("weights from another folder than model.path",
			under("*.", "megatron.dist_checkpointing_path veomni.load_checkpoint_path")),
		unless("a resume without the optimizer; for that, start a new run with the checkpoint as model.path",
			under("*.", "checkpoint.load_contents"),
			"[model, optimizer, extra]", "[model, optimizer, extra, hf_model]", "${.save_contents}"),
		unless("a term that Megatron adds to the model or the loss", under("*.megatron.override_transformer_config.",
			"*dropout moe_aux_loss_coeff moe_z_loss_coeff rotary_base rope_scaling*"), "0"),
		unless("a simulated user", under(rollout, "multi_turn.interaction_config_path")),
		unless("a dataset class in Python; save the rows that it makes as Parquet or JSONL",
			under("data.", "custom_cls.path")),
		unless("another back end", []string{modelEngineKey}, "dp", "megatron", "veomni", "torchtitan"),
		unless("images", under("data.", "image_key"), "images"),
		unless("videos", under("data.", "video_key"), "videos"),
		unless("audio", under("data.", "audio_key"), "audios"),
		unless("a vision tower", under(actor, "freeze_vision_tower"), off),
		unless("a Python hook", under("", `data.sampler.* data.datagen.* *.external_lib
			*.custom_async_server.path *.custom_async_server.name trainer.checkpoint_callback_class
			trainer.v1.sampler.custom_sampler.*`)),
		unless("a reward manager of your own",
			under("", "reward.reward_manager.source reward_model.reward_loop_*"), "register"),
		unless("a change to the model's config.json", under("*.", "override_config.* model.hf_config_path")),
		unless("dropout", under("*.", "override_config.*dropout override_config.*pdrop"), "0"),
		unless("Megatron's LoRA", under("*.", "model.lora.*"),
			off, "0", "lora", "xavier", "zero", "[]", "[linear_qkv, linear_proj, linear_fc1, linear_fc2]"),
		unless("LoRA on the critic", under("critic.model.", "lora_rank lora_adapter_path"), "0"),
		unless("checkpoints on HDFS", under("trainer.", "default_hdfs_dir")),
		unless("a config file other than verl's own", []string{"defaults"},
			"[ppo_trainer, _self_]", "[ppo_megatron_trainer, _self_]"),
		unless("a budget that makes a tree depend on its batch",
			under(rollout, "tree_total_budget_policy"), "by_response_traj"),
		unless("forks inside a segment", under(rollout, "tree_fallback_window_size"), "-1",
			"${"+rollout+"tree_max_token_per_step}"),
		unless("another rule for growing trees",
			under(rollout, `tree_max_response_token tree_min_width tree_traj_filter_min_len
			tree_minimum_requests_per_gpu div_temp_scheduler`), "-1"),
	}
}

// findVerlOnly returns the family whose pattern fits key most exactly.
func findVerlOnly(key string) (best verlOnlyKey, found bool) {
	most := 0
	for _, f := range verlOnlyKeys() {
		for _, pattern := range f.patterns {
			if dotted.Match(pattern, key) && dotted.Exactness(pattern) > most {
				best, most = f, dotted.Exactness(pattern)
			}
		}
	}
	return best, most > 0
}
