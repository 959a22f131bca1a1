# REINFORCE++ on the nano model.
#
#   treepo train countdown-nano-reinforce
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-reinforce

algorithm.adv_estimator: reinforce_plus_plus
