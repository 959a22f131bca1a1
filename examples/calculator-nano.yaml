# Sums of four numbers, which the nano model gets right only by calling a calculator for each step.
# It needs no download.
#
#   treepo train calculator-nano
#   treepo train calculator-nano actor_rollout_ref.rollout.infer_mode=tree trainer.experiment_name=calculator-tree
nano:
  enable: true
  task: calculator
  warmup_steps: 1200 # with half as many, some seeds never learn to copy a number
  warmup_lr: 1e-3

data:
  train_batch_size: 16
  max_prompt_length: 32
  max_response_length: 64

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: false
  actor:
    ppo_mini_batch_size: 16
    ppo_max_token_len_per_gpu: 2048
    optim: {lr: 2.4e-4}
  rollout:
    n: 8
    val_kwargs: {n: 2, do_sample: true, temperature: 1}
    agent: {default_agent_loop: tool_agent}

algorithm:
  adv_estimator: grpo

trainer:
  experiment_name: calculator-nano
  total_training_steps: 20
  test_freq: 2
  save_freq: 10
  max_actor_ckpt_to_keep: 2
  log_val_generations: 1
