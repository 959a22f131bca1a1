# CISPO on the nano model. A step has two mini-batches, since clipping affects only an off-policy one.
#
#   treepo train countdown-nano-cispo
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-cispo

actor_rollout_ref.actor:
  policy_loss.loss_mode: cispo
  ppo_mini_batch_size: 16
  clip_ratio_low: 1 # no lower clip
