# Two-digit sums and differences on SmolLM2-135M-Instruct, with GRPO. It fits two cores.
#
#   treepo data arithmetic --out data/arithmetic
#   treepo train arithmetic-smollm2
data:
  train_files: data/arithmetic/train.parquet
  val_files: data/arithmetic/test.parquet
  train_batch_size: 16
  max_prompt_length: 64
  max_response_length: 32

actor_rollout_ref:
  model:
    path: HuggingFaceTB/SmolLM2-135M-Instruct
    enable_gradient_checkpointing: false
  actor:
    ppo_mini_batch_size: 16
    ppo_max_token_len_per_gpu: 1024
    optim:
      lr: 1e-5 # a lower rate moves few of the bf16 weights in so short a run
  rollout:
    n: 8

algorithm:
  adv_estimator: grpo

trainer:
  experiment_name: arithmetic-smollm2
  total_training_steps: 60
  test_freq: 10
  save_freq: 30
  max_actor_ckpt_to_keep: 1
  log_val_generations: 2
