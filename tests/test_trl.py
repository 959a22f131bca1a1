"""TRL's GRPOTrainer on tree rollouts."""

import pytest
import tiny_models
import torch
from datasets import Dataset
from treepo import Server
from treepo.trl import TreeRollouts
from trl import GRPOConfig, GRPOTrainer

STEPS = 16
# PyTorch's kernels differ by CPU, so each CPU takes its own course, as each seed does. Over five seeds the reward rises
# 2.6 to 3.6 times with a gap of 0.02 to 0.06; without the weights, 0.9 to 1.2 times with a gap of 5 to 9.
GAP = 0.2


def train(model, folder, chat, seed=0):
    """Returns the last steps' reward over the first steps', the largest gap in log-probs, and the server's version."""
    rewards, gaps = [], []

    def low_ids(completion_ids, node_ids, **_):
        assert len({tuple(path) for path in node_ids[:8]}) == 8 > len({path[0] for path in node_ids[:8]})
        rewards.append([sum(i < 64 for i in ids) / len(ids) for ids in completion_ids])
        return rewards[-1]

    def rollouts(prompts, trainer):
        rows = trees(prompts, trainer)
        ids, count = rows["prompt_ids"][-1] + rows["completion_ids"][-1], len(rows["logprobs"][-1])
        with torch.no_grad():
            theirs = tiny_models.chosen(tiny_models.log_softmax(trainer.model, ids, temperature=0.9), ids[1:])
        gaps.append((theirs[-count:] - torch.tensor(rows["logprobs"][-1])).abs().max())
        return rows

    prompts = [[{"role": "user", "content": text}] if chat else text for text in ["a", "a", "b c", "d"] * 6]
    config = GRPOConfig(
        folder,
        seed=seed,
        learning_rate=3e-3,
        lr_scheduler_type="constant",
        max_steps=STEPS,
        max_completion_length=9,
        per_device_train_batch_size=32,
        temperature=0.9,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
    )
    with Server(model, threads=1, kv_cache_memory="16MiB") as server:
        trees = TreeRollouts(server, max_depth=3, answer_detector="none", ignore_eos=True)
        GRPOTrainer(str(model), low_ids, config, Dataset.from_dict({"prompt": prompts}), rollout_func=rollouts).train()
        version = server.info()["weight_version"]
    return sum(map(sum, rewards[-3:])) / sum(map(sum, rewards[:3])), max(gaps), version


@pytest.mark.parametrize("chat", [False, True])
def test_the_reward_rises_and_the_server_follows_the_weights(tiny, tmp_path, chat):
    rise, gap, version = train(tiny[0], tmp_path, chat)
    assert rise > 1.5 and gap < GAP and version == STEPS


def test_without_the_weights_it_does_neither(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(TreeRollouts, "_push", lambda *_: None)
    rise, gap, version = train(tiny[0], tmp_path, chat=False)
    assert rise < 1.5 and gap > GAP and version == 0
