"""Compares the math reward with math-verify, on the truths of some data files rewritten and perturbed.

Usage: compare_math.py TREEPO FILE.parquet... It takes up to 500 truths from each, and prints every disagreement.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from fractions import Fraction

import pyarrow.parquet as pq
from math_verify import parse, verify

FRACTION = re.compile(r"\\d?frac\{(\d+)\}\{(\d+)\}")
NUMBER = re.compile(r"\d+")


def rewritings(truth: str) -> Iterator[str]:
    """Yields spellings that are meant to keep the value."""
    yield truth
    yield truth.replace(r"\frac", r"\dfrac").replace(" + ", "+").replace(" - ", "-").replace(", ", ",")
    yield truth.replace(r"\left", "").replace(r"\right", "").replace(r"^\circ", "").replace(r",\!", "")
    yield truth.replace("pmatrix", "bmatrix")
    yield FRACTION.sub(lambda m: rf"\frac{{{3 * int(m[1])}}}{{{3 * int(m[2])}}}", truth)
    yield re.sub(r"(\d+) ?\\sqrt\{(\d+)\}", lambda m: rf"\sqrt{{{int(m[1]) ** 2 * int(m[2])}}}", truth)
    if terms := re.fullmatch(r"([^-+(=,]+)\+([^-+(=,]+)", truth):
        yield f"{terms[2]}+{terms[1]}"
    if parts := FRACTION.fullmatch(truth):
        yield f"{parts[1]}/{parts[2]}"
        if 10**6 % Fraction(int(parts[1]), int(parts[2])).denominator == 0:
            yield str(int(parts[1]) / int(parts[2]))
    if re.fullmatch(r"-?\d+", truth):
        n = int(truth)
        yield from [f"{n:,}", f"{n}.00", rf"\frac{{{2 * n}}}{{2}}", f"x = {n}", rf"{n} \text{{ units}}", rf"\${n}"]


def perturbations(truth: str, dice: random.Random) -> Iterator[str]:
    """Yields spellings that are meant to change it."""
    if numbers := list(NUMBER.finditer(truth)):
        at = dice.choice(numbers)
        for value in (int(at[0]) + 1, int(at[0]) * 10):
            yield f"{truth[: at.start()]}{value}{truth[at.end() :]}"
    yield truth[1:] if truth.startswith("-") else "-" + truth
    yield FRACTION.sub(r"\\frac{\2}{\1}", truth)
    yield truth.replace("+", "-", 1)
    yield truth.replace("(", "[", 1)
    yield f"{truth}, {dice.randrange(2, 99)}"


def pairs(truths: list[str]) -> list[tuple[str, str]]:
    dice = random.Random(0)
    found = [(t, answer) for t in truths for answer in [*rewritings(t), *perturbations(t, dice)]]
    return list(dict.fromkeys(found))


def ours(treepo: str, cases: list[tuple[str, str]]) -> list[bool]:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps({"ground_truth": t, "response": rf"$\boxed{{{a}}}$"}) + "\n" for t, a in cases)
        file.flush()
        command = [treepo, "reward", "score", file.name, "--data-source", "treepo/math"]
        out = subprocess.run(command, env={**os.environ, "GOMAXPROCS": "1"}, capture_output=True, check=True).stdout
    return [json.loads(line)["acc"] == 1 for line in out.splitlines()]


def theirs(cases: list[tuple[str, str]]) -> list[bool]:
    return [verify(parse(rf"$\boxed{{{t}}}$"), parse(rf"$\boxed{{{a}}}$")) for t, a in cases]


def timed(judge: Callable[[], list[bool]]) -> tuple[list[bool], float]:
    start = time.perf_counter()
    return judge(), time.perf_counter() - start


def main() -> None:
    treepo, *files = sys.argv[1:]
    cases = pairs([row["reward_model"]["ground_truth"] for f in files for row in pq.read_table(f).to_pylist()[:500]])
    (our, our_time), (their, their_time) = timed(lambda: ours(treepo, cases)), timed(lambda: theirs(cases))
    differing = [(*case, a) for case, a, b in zip(cases, our, their, strict=True) if a != b]
    for truth, answer, verdict in differing:
        print(f"{truth}\t{answer}\tonly {'treepo' if verdict else 'math-verify'} accepts it")
    print(f"{len(cases)} answers, {sum(our)} accepted; the two agree on {1 - len(differing) / len(cases):.2%}.")
    print(f"On one thread treepo took {our_time:.2f} s and math-verify {their_time:.1f} s:", end=" ")
    print(f"{their_time / our_time:.0f} times as long.")


if __name__ == "__main__":
    main()
