# TinyZero's run: Countdown on the Qwen2.5-3B base model with PPO, one answer to each prompt.
#
# NOT YET RUN. It is sized for a GPU.
# Memory: about 38 GiB on the GPU and 70 GiB on the host, as treepo estimates it.
#
#   treepo data countdown --out data/countdown --train 300000
#   treepo train countdown-qwen2.5-3b-ppo
extends: countdown-qwen2.5-3b
trainer.experiment_name: countdown-qwen2.5-3b-ppo

algorithm.adv_estimator: gae
actor_rollout_ref:
  rollout.n: 1
  actor.fsdp_config.optimizer_offload: true
critic:
  optim.lr: 1e-5
  ppo_max_token_len_per_gpu: 8192
  model.fsdp_config.optimizer_offload: true
