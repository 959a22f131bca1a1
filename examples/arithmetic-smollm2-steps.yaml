# Small sums that SmolLM2-135M-Instruct works out in words: answers of about 80 tokens, on which to compare growth rules.
#
#   treepo data arithmetic --out data/steps --max-value 20 --train 160 --test 48 --instruction "Think step by step."
#   treepo train arithmetic-smollm2-steps
extends: arithmetic-smollm2

data:
  train_files: data/steps/train.parquet
  val_files: data/steps/test.parquet
  train_batch_size: 4
  max_response_length: 128

actor_rollout_ref:
  actor:
    ppo_mini_batch_size: 4
  rollout:
    temperature: 0.7
    val_kwargs: {n: 2, do_sample: true, temperature: 0.7}

trainer:
  experiment_name: arithmetic-smollm2-steps
  total_training_steps: 24
  test_freq: 4
  save_freq: 24
