# GSM8K and MATH together on SmolLM2-135M-Instruct. It fits two cores, and shows the setup: the model is too small to learn these.
#
#   treepo data gsm8k --out data/gsm8k
#   treepo data math --out data/math
#   treepo train math-smollm2
data:
  train_files: [data/gsm8k/train.parquet, data/math/train.parquet]
  val_files: [data/gsm8k/test.parquet, data/math/test.parquet]
  val_max_samples: 32
  train_batch_size: 4
  max_prompt_length: 256
  filter_overlong_prompts: true
  max_response_length: 192

actor_rollout_ref:
  model.path: HuggingFaceTB/SmolLM2-135M-Instruct
  actor: {ppo_mini_batch_size: 4, optim.lr: 1e-5}
  rollout.n: 4

algorithm.adv_estimator: grpo

trainer:
  experiment_name: math-smollm2
  total_training_steps: 3
  val_before_train: false
  test_freq: 3
  save_freq: 3
