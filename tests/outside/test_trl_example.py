"""The TRL example, on the real model."""

import os
import runpy
from statistics import mean

import tiny_models
import torch
from conftest import ROOT, SMOL
from treepo.trl import TreeRollouts


def test_the_reward_rises_and_the_server_follows(treepo, tmp_path, monkeypatch):
    grow, trainers, gaps, drifts = TreeRollouts.__call__, [], [], []

    def log_probs(model, ids, count):
        with torch.no_grad():
            return tiny_models.chosen(tiny_models.log_softmax(model, ids, tokens=None), ids[1:])[-count:]

    def watched(self, prompts, trainer):
        rows = grow(self, prompts, trainer)
        ids, own = rows["prompt_ids"][0] + rows["completion_ids"][0], torch.tensor(rows["logprobs"][0])
        trainers.append(trainer)
        gaps.append((log_probs(trainer.model, ids, len(own)) - own).abs().mean().item())
        drifts.append((log_probs(untrained, ids, len(own)) - own).abs().mean().item())
        return rows

    untrained = tiny_models.load(SMOL)
    torch.set_num_threads(os.cpu_count())
    monkeypatch.setattr(TreeRollouts, "__call__", watched)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/trl_trees.py"))
    rewards = [row["reward"] for row in trainers[0].state.log_history if "reward" in row]
    print(f"rewards {rewards}\nmean gap to the trainer {mean(gaps):.3f}; to the untrained model {mean(drifts):.3f}")
    assert rewards[-1] > rewards[0] + 0.2
    assert mean(gaps) < mean(drifts) / 5
