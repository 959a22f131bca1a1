# GSPO on the nano model. A step has two mini-batches, since clipping affects only an off-policy one.
#
#   treepo train countdown-nano-gspo
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-gspo

actor_rollout_ref.actor:
  policy_loss.loss_mode: gspo
  loss_agg_mode: seq-mean-token-mean
  ppo_mini_batch_size: 16
  clip_ratio: 0.01 # on a mean over the response, which moves far less than a token's ratio
