# The optimal token baseline on the nano model.
#
#   treepo train countdown-nano-otb
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-otb

algorithm.adv_estimator: optimal_token_baseline
