# Trains SmolLM2 inside the agent of adder.py. It needs: pip install openai-agents
#
#   treepo data arithmetic --out data/arithmetic
#   treepo train examples/agents/adder.yaml
extends: arithmetic-smollm2

data:
  train_batch_size: 4
  val_max_samples: 32
  # The sum of these two lengths limits each of the agent's calls, history included.
  max_prompt_length: 320
  max_response_length: 128

actor_rollout_ref:
  rollout:
    n: 4
    agent:
      function: {path: examples/agents/adder.py}

trainer:
  experiment_name: adder
  total_training_steps: 20
