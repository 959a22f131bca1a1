# PRIME on the nano model. Its own filter takes the place of the group filter.
#
#   treepo train countdown-nano-prime
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-prime

algorithm:
  adv_estimator: prime
  filter_groups.enable: false
  reward_dpo_coef: 0.5 # with PRIME's own 5, a reward model this small leads the actor astray
data.oversample_factor: 3
data.accuracy_lower_bound: 0.1
data.accuracy_upper_bound: 0.9
actor_rollout_ref.actor.entropy_coeff: 0
trainer.val_before_train: true
reward_model:
  mini_batch_size: 256
  model: {update: after, beta_train: 0.5, optim.lr: 2e-5}
