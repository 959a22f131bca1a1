# Dr. GRPO on the nano model: no division by the group's standard deviation or by the response's length.
#
#   treepo train countdown-nano-dr-grpo
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-dr-grpo

algorithm.norm_adv_by_std_in_grpo: false
actor_rollout_ref.actor.loss_agg_mode: seq-mean-token-sum-norm
