"""Trains only on the right paths, with the same weight for each prompt that has one, as RAFT does."""

from typing import Any


def compute_advantage(trees: list[dict[str, Any]]) -> list[list[float]]:
    groups = [[reward["acc"] for reward in tree["rewards"]] for tree in trees]
    return [[r * len(group) / max(sum(group), 1) for r in group] for group in groups]
