# countdown-nano on trees. A prompt's responses are spread over the likely tokens, and the fork advantage
# credits the tokens at which they part. So the update leaves out most of each response.
#
#   treepo train countdown-nano-trees
extends: countdown-nano

actor_rollout_ref:
  actor:
    optim: {lr: 7e-5, lr_scheduler_type: constant}
  rollout:
    tree_growth: auto

algorithm:
  adv_estimator: fork # in place of countdown-nano's grpo
  # The update skips tokens whose advantage is zero, so dynamic sampling would save nothing.
  filter_groups: {enable: false}

trainer:
  experiment_name: countdown-nano-trees
  total_training_steps: 400
  test_freq: 50
