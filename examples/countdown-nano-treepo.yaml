# TreePO on the nano model: tree rollouts, and the advantage over their sub-groups.
#
#   treepo train countdown-nano-treepo
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-treepo

actor_rollout_ref.rollout.infer_mode: tree
algorithm.adv_estimator: tree_reinforce_plus_plus_baseline
