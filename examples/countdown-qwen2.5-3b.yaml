# Countdown on the Qwen2.5-3B base model with GRPO: TinyZero's task, with five answers in place of its critic.
#
# NOT YET RUN. It is sized for a GPU.
# Memory: about 67 GiB on the GPU and 1 GiB on the host, as treepo estimates it.
#
#   treepo data countdown --out data/countdown --train 300000
#   treepo train countdown-qwen2.5-3b
data:
  train_files: data/countdown/train.parquet
  val_files: data/countdown/test.parquet
  train_batch_size: 256
  max_prompt_length: 256
  max_response_length: 1024

actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-3B
  actor:
    ppo_mini_batch_size: 64
    ppo_max_token_len_per_gpu: 8192
    entropy_coeff: 0.001 # TinyZero has this and the KL penalty by default
    optim:
      lr: 1e-6
  rollout:
    n: 5

algorithm:
  adv_estimator: grpo
  use_kl_in_reward: true
  kl_ctrl:
    kl_coef: 0.001

trainer:
  experiment_name: countdown-qwen2.5-3b
  total_training_steps: 400
  test_freq: 20
  save_freq: 20
  max_actor_ckpt_to_keep: 2
  log_val_generations: 2
