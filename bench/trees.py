"""Reads the runs of trees.sh. It prints what each scheme spends to reach the first one's last accuracy, and draws them.

Usage: trees.py OUT.svg WORK_DIR AXES SCHEME...; AXES is a list such as seconds,tokens, of those below.
"""

import json
import sys
from itertools import accumulate
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from numpy.typing import NDArray

AXES = {
    "seconds": ("training time, s", {"timing_s/step": 1.0}),
    "tokens": ("millions of generated tokens", {"perf/generated_tokens": 1e-6}),
    "cost": (
        "millions of tokens, generated + 3 x trained",
        {"perf/generated_tokens": 1e-6, "perf/trained_tokens": 3e-6},
    ),
    "calls": ("tool calls", {"tools/calls": 1.0}),
}


def curve(folder: Path) -> NDArray[np.float64]:
    """Returns a row for each validation: the accuracy, and then the total so far on each axis."""
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    totals = [
        list(accumulate(sum(weight * row.get(key, 0) for key, weight in terms.items()) for row in rows))
        for _, terms in AXES.values()
    ]
    return np.array(
        [
            [100 * row[key], *(total[i] for total in totals)]
            for i, row in enumerate(rows)
            for key in row
            if "/acc/mean@" in key
        ]
    )


def spent(points: NDArray[np.float64], target: float) -> NDArray[np.float64]:
    """Returns the row at which a curve, joined by straight lines, first reaches an accuracy; or NaNs."""
    for before, after in zip(points, points[1:], strict=False):
        if after[0] >= target:
            return np.array(before + (after - before) * (target - before[0]) / (after[0] - before[0]))
    return np.full(points.shape[1], np.nan)


def main() -> None:
    out, work, names, schemes = sys.argv[1], Path(sys.argv[2]), sys.argv[3].split(","), sys.argv[4:]
    columns = [1 + list(AXES).index(name) for name in names]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "treepo"})
    figure, panels = plt.subplots(1, len(names), figsize=(9, 3.6), layout="constrained", sharey=True, squeeze=False)
    runs = {
        s: {d.stem.rsplit("-")[-1]: curve(d.with_suffix("")) for d in work.glob(f"{s}-[0-9]*.done")} for s in schemes
    }
    print("| scheme | seeds | first | last | " + " | ".join(names) + " |")
    for scheme, by_seed in runs.items():
        mean = np.mean(list(by_seed.values()), axis=0)
        first = np.mean([runs[schemes[0]][seed] for seed in by_seed], axis=0)[-1]  # on the same seeds
        reached = spent(mean, first[0]) if scheme != schemes[0] else first
        cells = [f"{reached[c] / first[c]:.2f} (in all {mean[-1, c]:.4g})" for c in columns]
        print(f"| {scheme} | {len(by_seed)} | {mean[0, 0]:.1f} | {mean[-1, 0]:.1f} | " + " | ".join(cells) + " |")
        for panel, c in zip(panels[0], columns, strict=True):
            panel.plot(mean[:, c], mean[:, 0], ".-", label=scheme if c == columns[0] else None)
    for panel, name in zip(panels[0], names, strict=True):
        panel.set(xlabel=AXES[name][0])
        panel.grid(alpha=0.3)
    panels[0, 0].set(ylabel="held-out accuracy, %")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(out, metadata={"Date": None})


main()
