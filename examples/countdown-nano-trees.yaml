# countdown-nano by trees that split, with credit from the values of their nodes.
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
  # The update leaves out what has no advantage, so there is nothing to gain by sampling again.
  filter_groups: {enable: false}

trainer:
  experiment_name: countdown-nano-trees
  total_training_steps: 200
  test_freq: 25
