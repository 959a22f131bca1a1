"""Run folders that no training makes in a test's time: very long, very many, very large."""

import json
import math
import random

from conftest import ROOT

RELEASED = ROOT / "trainer/testdata/runs"


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def score(step):
    return math.sin(step / 900) / 3 + math.sin(step) / 17


def write_run(folder, steps, **metrics):
    """Each metric is a function of the step. The score has one unless it is given."""
    metrics = {"critic/score/mean": score, **metrics}
    rows = ({"step": step, **{name: of(step) for name, of in metrics.items()}} for step in range(1, steps + 1))
    write_lines(folder / "metrics.jsonl", rows)


def node(id, parent, pieces, mask=1):
    draw = random.Random(id)
    return {
        "id": id,
        "parent": parent,
        "token_ids": [int.from_bytes(piece.encode()[-3:]) for piece in pieces],
        "token_strs": pieces,
        "logprobs": [-draw.expovariate(2) for _ in pieces],
        "entropy": [draw.uniform(0, 4) for _ in pieces],
        "response_mask": [mask] * len(pieces),
    }


def tree(nodes, scores, prompt="A prompt", **more):
    """scores has that of each leaf, by its node."""
    leaves = [{"node": id, "finish_reason": "eos", "score": score} for id, score in scores.items()]
    return {"format_version": 1, "prompt": prompt, "nodes": nodes, "leaves": leaves, **more}


def wide_tree(tokens_in_node):
    """A binary tree of 256 paths and 510 nodes."""
    draw = random.Random(0)
    words = [" the", " sum", " of", " 17", " and", " is", " so", " we", " get", ",", " answer", ".\n"]
    nodes = [node(id, id // 2 - 1 if id > 1 else None, draw.choices(words, k=tokens_in_node)) for id in range(510)]
    return tree(nodes, {id: draw.choice([0, 0.1, 1]) for id in range(254, 510)})


def write_steps(folder, steps):
    """Each step has three groups, of the same prompts in every step. Each answer names its run, step and group."""
    for step in range(1, steps + 1):
        trees = [
            tree([node(0, None, [f"{folder.name} {step}:{i}"]), node(1, None, ["b"])], {0: 1, 1: 0}, f"prompt {i}")
            for i in range(3)
        ]
        groups = [
            {"prompt_key": str(i) * 16, "prompt": f"prompt {i}", "scores": [1, 0], "lengths": [1, 1]} for i in range(3)
        ]
        for name, rows in {"groups": groups, "trees": trees}.items():
            if not (path := folder / f"{name}/{step}.jsonl").exists():
                write_lines(path, rows)
    write_run(folder, steps)


def write_trees(folder, *trees):
    write_run(folder, 1)
    write_lines(folder / "trees/1.jsonl", trees)
