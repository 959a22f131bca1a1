# GRPO on the nano model: the short run that the other algorithms start from.
#
#   treepo train countdown-nano-grpo
extends: countdown-nano
trainer.experiment_name: countdown-nano-grpo

trainer.total_training_steps: 150
