# Countdown on a model of half a million parameters that treepo creates itself.
# It needs no download, and a few minutes on two cores.
#
#   treepo train
#   treepo train countdown-nano actor_rollout_ref.rollout.infer_mode=tree trainer.experiment_name=tree
nano:
  enable: true
  warmup_steps: 1200
  warmup_batch_size: 32
  warmup_lr: 1e-3

data:
  train_batch_size: 32
  max_prompt_length: 32
  max_response_length: 56

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: false
  actor:
    ppo_mini_batch_size: 32
    ppo_max_token_len_per_gpu: 2048
    optim:
      lr: 1.5e-4
      lr_scheduler_type: cosine
      min_lr_ratio: 0.1
  rollout:
    n: 8
    val_kwargs: {n: 4, do_sample: true, temperature: 1} # validate the sampled policy, which is what RL trains
    # The tree keys count only with infer_mode=tree.
    tree_max_token_per_step: 8
    tree_max_depth: 7
    tree_answer_detector: answer_tags
    tree_boxed_eos_policy: boxed_and_eos_first

algorithm:
  adv_estimator: grpo
  # Dynamic sampling: most groups are all right or all wrong, and resampling costs less than training on them.
  filter_groups: {enable: true, metric: acc}

trainer:
  experiment_name: countdown-nano
  total_training_steps: 400
  test_freq: 50
  save_freq: 50
  max_actor_ckpt_to_keep: 2
  log_val_generations: 1
