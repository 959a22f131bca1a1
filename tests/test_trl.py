"""TRL's GRPOTrainer on tree rollouts."""

import pytest
import tiny_models
import torch
from datasets import Dataset
from treepo import Server
from treepo.trl import TreeRollouts
from trl import GRPOConfig, GRPOTrainer


@pytest.mark.parametrize("chat", [False, True])
def test_the_reward_rises_and_the_server_follows_the_weights(tiny, tmp_path, chat):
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
        tmp_path,
        learning_rate=3e-3,
        max_steps=10,
        max_completion_length=9,
        per_device_train_batch_size=16,
        temperature=0.9,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
    )
    with Server(tiny[0], threads=1, kv_cache_memory="16MiB") as server:
        trees = TreeRollouts(server, max_depth=3, answer_detector="none", ignore_eos=True)
        GRPOTrainer(
            str(tiny[0]), low_ids, config, Dataset.from_dict({"prompt": prompts}), rollout_func=rollouts
        ).train()
        assert server.info()["weight_version"] == 10
    assert sum(rewards[-1]) > 1.5 * sum(rewards[0])
    assert max(gaps) < 0.1
