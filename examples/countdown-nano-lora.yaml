# GRPO on LoRA adapters of the nano model.
#
#   treepo train countdown-nano-lora
extends: countdown-nano-grpo
trainer.experiment_name: countdown-nano-lora

actor_rollout_ref:
  model: {lora_rank: 16, lora_alpha: 32}
  actor.optim.lr: 6e-4
