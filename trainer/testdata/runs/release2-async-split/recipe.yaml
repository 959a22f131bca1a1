data: {train_files: rows.jsonl, train_batch_size: 4, max_prompt_length: 16, max_response_length: 40}
actor_rollout_ref:
  model: {path: model, lora_rank: 2}
  actor: {ppo_mini_batch_size: 4, optim.lr: 1e-3}
  rollout: {n: 4, tree_growth: split}
algorithm: {adv_estimator: grpo}
trainer: {total_training_steps: 2, save_freq: 2, threads: 1, device: cpu, default_local_dir: run}
trainer.v1: {trainer_mode: colocate_async, sampler.round_tokens: 3}
