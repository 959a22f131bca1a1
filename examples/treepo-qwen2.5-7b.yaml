# TreePO on the Qwen2.5-7B base model: 16 paths of up to 14 segments of 512 tokens,
# with the sub-group advantage and DAPO's clips, filter and overlong penalty.
#
# NOT YET RUN. It is sized for a GPU.
# Memory: about 56 GiB on the GPU and 93 GiB on the host, as treepo estimates it.
#
# The tree is that of the paper (arXiv 2508.17445). The paper trains on math;
# this recipe uses Countdown, whose data treepo can generate.
#
#   treepo data countdown --out data/countdown --train 300000
#   treepo train treepo-qwen2.5-7b
data:
  train_files: data/countdown/train.parquet
  val_files: data/countdown/test.parquet
  train_batch_size: 512
  max_prompt_length: 1024
  max_response_length: 7168

actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-7B
  actor:
    ppo_mini_batch_size: 32
    ppo_max_token_len_per_gpu: 8192
    fsdp_config:
      optimizer_offload: true
    clip_ratio_low: 0.2
    clip_ratio_high: 0.28
    optim:
      lr: 1e-6
      lr_warmup_steps: 10
  rollout:
    infer_mode: tree
    n: 16
    tree_fixed_step_div: 2
    tree_max_token_per_step: 512
    tree_max_depth: 14
    tree_random_first_div_max: 8
    tree_fallback_traj_policy: soft_boxed_and_eos
    tree_answer_detector: answer_tags
    tree_boxed_eos_policy: boxed_and_eos_first
    tree_repetition_es_policy: most_prioritized

algorithm:
  adv_estimator: tree_reinforce_plus_plus_baseline
  filter_groups:
    enable: true
    metric: acc
    max_num_gen_batches: 10

reward_model:
  overlong_buffer:
    enable: true
    len: 512
    penalty_factor: 1.0

trainer:
  experiment_name: treepo-qwen2.5-7b
  total_training_steps: 400
  test_freq: 10
  save_freq: 10
  max_actor_ckpt_to_keep: 2
  log_val_generations: 2
