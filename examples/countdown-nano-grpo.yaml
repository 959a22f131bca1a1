# GRPO on the nano model: a short run, which the other algorithms' recipes extend.
#
#   treepo train countdown-nano-grpo
extends: countdown-nano
trainer.experiment_name: countdown-nano-grpo

trainer.total_training_steps: 150
