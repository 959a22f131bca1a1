"""Draws held-out accuracy by step, and prints each run's figures as a Markdown table.

Usage: curves.py OUT.svg RUN_FOLDER...
"""

import json
import sys
from pathlib import Path
from statistics import mean

import matplotlib.pyplot as plt


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "treepo"})
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    print("| run | before | after | gain | depth | tokens saved | largest probability gap | minutes |")
    print("|---" * 8 + "|")
    for folder in map(Path, sys.argv[2:]):
        rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        curve = {row["step"]: 100 * row[key] for row in rows for key in row if "/acc/mean@" in key}
        style = {"tree": "--", "shuffled": ":"}.get(folder.name.split("-")[0], "-")
        axes.plot(list(curve), list(curve.values()), style, label=folder.name)

        before, after, steps = curve[0], curve[max(curve)], rows[1:]
        depth, saved = (mean(row[key] for row in steps) for key in ["tree/depth/mean", "tree/saved_ratio"])
        gap = max(row["training/rollout_probs_diff_max"] for row in steps)
        minutes = int(folder.with_suffix(".seconds").read_text()) / 60
        print(f"| {folder.name} | {before:.1f}% | {after:.1f}% | {after - before:+.1f} | {depth:.1f} ", end="")
        print(f"| {saved:.0%} | {gap:g} | {minutes:.1f} |")
    axes.set(xlabel="RL step", ylabel="held-out accuracy, %", ylim=(0, None))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(sys.argv[1], metadata={"Date": None})


main()
