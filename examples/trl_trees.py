"""TRL's GRPO on tree rollouts: SmolLM2 learns to end its reply on the sum. It fits two cores."""

import re
from typing import Any

import treepo
from datasets import Dataset
from treepo.trl import TreeRollouts
from trl import GRPOConfig, GRPOTrainer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def correct(completions: list[str], total: list[int], **_: Any) -> list[float]:
    return [float(re.findall(r"\d+", text)[-1:] == [str(t)]) for text, t in zip(completions, total, strict=True)]


data = Dataset.from_list(
    [{"prompt": f"Q: What is {a} + {b}?\nA:", "total": a + b} for a in range(20) for b in range(20)]
)
sizes = {"max_steps": 12, "per_device_train_batch_size": 64, "max_completion_length": 12, "logging_steps": 2}
config = GRPOConfig("checkpoints/trl", learning_rate=1e-5, bf16=False, gradient_checkpointing=False, **sizes)
with treepo.Server(MODEL, kv_cache_memory="1GiB") as server:
    GRPOTrainer(MODEL, correct, config, data, rollout_func=TreeRollouts(server, max_depth=3)).train()
