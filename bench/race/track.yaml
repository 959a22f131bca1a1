# The tasks, the tuning grid and the contenders of "make race". Paths start at the repository's root.
# "keys" are those of "treepo train". A run takes the task's keys, then the contender's, then those of its grid options.

seeds:
  tuning: 0
  trial: [1, 2, 3] # for comparisons on the tasks that are open to tuning
  final: [101, 102, 103] # for the reserved tasks only

# The reserved tasks take the grid options that won on this task.
tuned_on: chain_sum

shared:
  smollm2: &smollm2
    actor_rollout_ref.model.lora_rank: 16
    actor_rollout_ref.model.enable_gradient_checkpointing: false
    actor_rollout_ref.actor.ppo_max_token_len_per_gpu: 1024
    actor_rollout_ref.rollout.kv_cache_memory: 512MiB
    actor_rollout_ref.rollout.val_kwargs: {n: 1, do_sample: true, temperature: 1}
    custom_reward_function.path: bench/race/scores.py
    rewards.workers: 1
  sft: &sft
    model.path: HuggingFaceTB/SmolLM2-135M-Instruct
    # The model's own template, without its default system message, which is a third of a short episode's tokens.
    model.custom_chat_template: "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
      {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    model.enable_gradient_checkpointing: false
    data.train_batch_size: 4
    optim.lr: 1.0e-4
    optim.lr_scheduler_type: constant
  smollm2_grid: &smollm2_grid
    rate: {key: actor_rollout_ref.actor.optim.lr, values: [3.0e-4, 1.0e-4, 1.0e-3]}
    prompts: {key: data.train_batch_size, values: [4, 8]}

# budget: the CPU seconds that a run trains for. validate_every: the prompts between two validations.
tasks:
  nano:
    budget: 30
    validate_every: 800
    keys:
      extends: countdown-nano
      actor_rollout_ref.actor.optim.lr_scheduler_type: constant
    grid:
      rate: {key: actor_rollout_ref.actor.optim.lr, values: [7.0e-5, 3.5e-5, 1.4e-4]}
      prompts: {key: data.train_batch_size, values: [32, 16, 64]}

  chain_sum:
    gym: [chain_sum, min_terms=4, max_terms=4, min_digits=1, max_digits=1]
    sft: {<<: *sft, trainer.total_training_steps: 18}
    budget: 120
    validate_every: 112
    keys:
      <<: *smollm2
      custom_reward_function.name: number
      data.max_prompt_length: 48
      data.max_response_length: 40
    grid: *smollm2_grid

  leg_counting:
    reserved: true
    gym: [leg_counting, min_animals=2, max_animals=2, max_instances=6]
    sft: {<<: *sft, trainer.total_training_steps: 24}
    budget: 150
    validate_every: 48
    keys:
      <<: *smollm2
      custom_reward_function.name: number
      data.max_prompt_length: 80
      data.max_response_length: 56
    grid: *smollm2_grid

  guess_the_number:
    reserved: true
    game: {max_number: 9, max_turns: 3}
    sft: {<<: *sft, data.train_batch_size: 2, trainer.total_training_steps: 12}
    budget: 1200
    validate_every: 64
    keys:
      <<: *smollm2
      custom_reward_function.name: guess_the_number
      data.val_max_samples: 256
      data.max_prompt_length: 160
      data.max_response_length: 128
      actor_rollout_ref.rollout.multi_turn.max_assistant_turns: 3
      actor_rollout_ref.rollout.agent.num_workers: 1
      actor_rollout_ref.rollout.agent.environment.path: bench/race/game.py
      actor_rollout_ref.rollout.agent.environment.max_move_tokens: 8
    grid: *smollm2_grid

# An axis is a key with its values, or options that each name their keys. The search starts from the first of each.
# A task and a contender may add or replace axes, and null removes one.
grid:
  loss:
    grpo: &grpo {algorithm.adv_estimator: grpo}
    dr-grpo: &dr_grpo
      algorithm.adv_estimator: grpo
      algorithm.norm_adv_by_std_in_grpo: false
      actor_rollout_ref.actor.loss_agg_mode: seq-mean-token-sum-norm
    maxrl: {algorithm.adv_estimator: custom, algorithm.custom_advantage.path: bench/race/ideas/maxrl.py}
    right-only: {algorithm.adv_estimator: custom, algorithm.custom_advantage.path: bench/race/ideas/right_only.py}
  group: {key: actor_rollout_ref.rollout.n, values: [8, 4, 16]}
  filter:
    none: {algorithm.filter_groups.enable: false}
    dapo: {algorithm.filter_groups: {enable: true, metric: acc, max_num_gen_batches: 50}}

# The first contender is the baseline. Only those marked "final" run on the reserved tasks.
# track.py describes the other fields.
contenders:
  # Equal prefixes are generated and trained on once, equal moves are played once, and advantages of 0 are skipped.
  independent:
    final: true
    keys: &independent {actor_rollout_ref.rollout.tree_growth: independent}

  # With fork, this is what tree_growth=auto selects for responses of one turn.
  trees:
    final: true
    keys: {actor_rollout_ref.rollout.tree_growth: split}
    grid:
      loss:
        fork: &fork {algorithm.adv_estimator: fork}
        node: {algorithm.adv_estimator: node, algorithm.node_prior: 0}

  trl:
    final: true
    program: bench.race.trl_grpo
    tasks: [chain_sum, leg_counting]
    budget_factor: 12
    tuning_responses: 896
    keys: {<<: *independent, algorithm.filter_groups.enable: false}
    grid:
      loss: {grpo: *grpo, dr-grpo: *dr_grpo}
      filter: null

  # The trees' estimator on independent responses, which shows what systematic sampling adds.
  independent-fork:
    final: true
    tuned_as: trees
    tasks: [nano, chain_sum, leg_counting]
    keys: *independent
    grid: &by_fork
      loss: {fork: *fork}

  # Ideas that lost. Two more are among the losses of the grid.
  few-paths:
    keys: {<<: *independent, algorithm.custom_advantage.path: bench/race/ideas/few_paths.py}
    grid:
      loss: {own: {algorithm.adv_estimator: custom}}

  rounds:
    keys:
      actor_rollout_ref.rollout.tree_growth: custom
      actor_rollout_ref.rollout.custom_growth: {path: bench/race/ideas/rounds.py, kwargs: {systematic: true}}
    grid: *by_fork

  contrast:
    keys:
      actor_rollout_ref.rollout.tree_growth: custom
      actor_rollout_ref.rollout.custom_growth.path: bench/race/ideas/contrast.py
    grid: *by_fork
