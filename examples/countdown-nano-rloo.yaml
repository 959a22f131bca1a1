# RLOO on the nano model.
#
#   treepo train countdown-nano-rloo
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-rloo

algorithm.adv_estimator: rloo
