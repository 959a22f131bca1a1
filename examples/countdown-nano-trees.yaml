# countdown-nano on trees. The split rule spreads a prompt's responses over the likely tokens,
# and the node advantage credits each token against the mean reward at the fork before it.
#
#   treepo train countdown-nano-trees
extends: countdown-nano

actor_rollout_ref:
  actor:
    optim: {lr: 7e-5, lr_scheduler_type: constant}
  rollout:
    tree_growth: split

algorithm:
  adv_estimator: node
  node_prior: 0
  # The update skips tokens whose advantage is zero, so dynamic sampling would save nothing.
  filter_groups: {enable: false}

trainer:
  experiment_name: countdown-nano-trees
  total_training_steps: 200
  test_freq: 25
