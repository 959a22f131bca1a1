# REINFORCE++ with its group's mean as the baseline, on the nano model.
#
#   treepo train countdown-nano-reinforce-baseline
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-reinforce-baseline

algorithm.adv_estimator: reinforce_plus_plus_baseline
