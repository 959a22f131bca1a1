"""Trains on a sample of each tree's paths, weighted so that the expected gradient stays GRPO's."""

import random
import statistics
from typing import Any


def advantages(tree: dict[str, Any]) -> list[float]:
    scores = [reward["score"] for reward in tree["rewards"]]
    return [(score - statistics.mean(scores)) / (statistics.stdev(scores) + 1e-6) for score in scores]


def compute_advantage(trees: list[dict[str, Any]], keep: float = 4) -> list[list[float]]:
    """Keeps about `keep` paths of a tree, each in proportion to the size of its advantage.

    Equal paths are kept or dropped together, since the update computes them once.
    """
    result = []
    for tree in trees:
        whole, leaves = advantages(tree), [path["node_ids"][-1] for path in tree["trajectories"]]
        sizes = dict.fromkeys(leaves, 0.0)
        for leaf, advantage in zip(leaves, whole, strict=True):
            sizes[leaf] += abs(advantage)
        weights, total = {}, sum(sizes.values())
        for leaf, size in sizes.items():
            chance = min(1, keep * size / total) if size else 0
            weights[leaf] = 1 / chance if random.random() < chance else 0
        result.append([advantage * weights[leaf] for leaf, advantage in zip(leaves, whole, strict=True)])
    return result
