"""Which of the race's ideas give the exact gradient, on a model small enough to enumerate every tree of four paths."""

import itertools
import math
import random

import numpy as np
import pytest

from bench.race.ideas import contrast, few_paths, maxrl, right_only, rounds

# A response is three binary tokens. Each prefix has a logit, and this is the probability of a 1 after it.
ONE = {(): 0.3, (0,): 0.6, (1,): 0.2, (0, 0): 0.5, (0, 1): 0.9, (1, 0): 0.35, (1, 1): 0.7}
RIGHT = {(0, 0, 1), (0, 1, 0), (1, 1, 1)}
RESPONSES, WIDTH = [*itertools.product((0, 1), repeat=3)], 4


def probability(response, start=0):
    return math.prod(ONE[response[:at]] if response[at] else 1 - ONE[response[:at]] for at in range(start, 3))


def score_function(response):
    return np.array(
        [response[len(prefix)] - p if response[: len(prefix)] == prefix else 0 for prefix, p in ONE.items()]
    )


def tree_of(responses):
    return {
        "max_width": WIDTH,
        "trajectories": [{"token_ids": r, "response_mask": [1] * 3, "node_ids": [r]} for r in responses],
        "rewards": [dict.fromkeys(("score", "acc"), float(r in RIGHT)) for r in responses],
    }


def outcomes(grow, responses=(), chance=1.0):
    """Yields each tree that a rule can grow by independent draws, with its probability."""
    forks = grow(tree_of(responses)) if len(responses) < WIDTH else []
    if not forks:
        yield responses, chance
        return
    prefixes = [responses[path][:at] if at else () for path, at, count, *_ in forks for _ in range(count)]
    options = [
        [(r, probability(r, len(prefix))) for r in RESPONSES if r[: len(prefix)] == prefix] for prefix in prefixes
    ]
    for drawn in itertools.product(*options):
        new, chances = zip(*drawn, strict=True)
        yield from outcomes(grow, responses + new, chance * math.prod(chances))


def at_once(_):
    return [(None, 0, WIDTH)]


def grpo(trees):
    return [*map(few_paths.advantages, trees)]


@pytest.mark.parametrize(
    ("grow", "estimate", "exact"),
    [
        (at_once, grpo, True),
        (at_once, maxrl.compute_advantage, True),
        (at_once, right_only.compute_advantage, True),
        (lambda tree: rounds.grow(tree, size=2), grpo, True),
        (contrast.grow, grpo, False),
    ],
    ids=["grpo", "maxrl", "right-only", "rounds", "contrast"],
)
def test_the_expected_gradient_of_one_prompt(grow, estimate, exact):
    mean = sum(
        chance * advantage * score_function(response)
        for responses, chance in outcomes(grow)
        for response, advantage in zip(responses, estimate([tree_of(responses)])[0], strict=True)
    )
    true = sum(probability(response) * score_function(response) for response in RIGHT)
    cosine = mean @ true / np.linalg.norm(mean) / np.linalg.norm(true)
    assert cosine == pytest.approx(1, abs=1e-9) if exact else 0.5 < cosine < 0.999


def test_a_sample_of_paths_keeps_each_expected_advantage():
    tree = tree_of([(0, 0, 1), (0, 0, 1), (0, 0, 0), (1, 0, 0), (1, 0, 1), (1, 1, 0)])
    random.seed(0)
    samples = np.array(few_paths.compute_advantage([tree] * 2000, keep=2))
    assert (samples[:, -1] == 0).sum() > 1000
    assert samples.mean(axis=0) == pytest.approx(few_paths.advantages(tree), rel=0.14)  # 3.5 standard errors
