"""Draws the results of "treepo bench algorithms": a bar for the mean, and a dot for each seed.

Usage: algorithms.py OUT.svg RESULTS_FOLDER ALGORITHM...
"""

import json
import sys
from pathlib import Path
from statistics import mean

import matplotlib.pyplot as plt

PANELS = {"after": "held-out accuracy", "noise": "gradient variance", "tokens": "generated tokens", "seconds": "time"}


def main() -> None:
    out, folder, *names = sys.argv[1:]
    runs = {name: [json.loads(p.read_text()) for p in sorted(Path(folder).glob(f"{name}-?.json"))] for name in names}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "treepo"})
    figure, panels = plt.subplots(1, len(PANELS), figsize=(9, 2.6), sharey=True, layout="constrained")
    for axes, (key, title) in zip(panels, PANELS.items(), strict=True):
        for name in names:
            ratios = [run[key] / first[key] for run, first in zip(runs[name], runs[names[0]], strict=True)]
            axes.barh(name, mean(ratios), color="#9ecae1")
            axes.plot(ratios, [name] * len(ratios), "k.")
        axes.axvline(1, color="gray", linewidth=0.8)
        axes.set(title=title, xlabel=f"ratio to {names[0]}")
    panels[0].invert_yaxis()
    figure.savefig(out, metadata={"Date": None})


main()
