# PPO on the nano model, with a critic that starts from the actor.
#
#   treepo train countdown-nano-ppo
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-ppo

algorithm.adv_estimator: gae
trainer.critic_warmup: 5
critic:
  model.enable_gradient_checkpointing: false
  optim.lr: 5e-4
