"""Reads figures off the runs' curves, and makes the table and the picture."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import mpmath
import numpy as np

from .runs import Point, Run, has_collapsed

TARGET_SHARE = 0.75  # of the baseline's gain within the budget
LEAST_GAIN = 5  # in points; a smaller gain is within a validation's sampling error
COSTS = {"cpu_seconds": "CPU seconds", "seconds": "seconds", "moves": "environment steps"}


def reaching(points: Sequence[Point], target: float) -> Point | None:
    """Returns the point at which a curve, joined by straight lines, first reaches a strict accuracy."""
    if points[0]["strict"] >= target:
        return points[0]
    for before, after in pairwise(points):
        if after["strict"] >= target:
            share = (target - before["strict"]) / (after["strict"] - before["strict"])
            return {name: value + share * (after[name] - value) for name, value in before.items()}
    return None


def accuracy_at(run: Run, spent: float, score: str = "strict", cost: str = "cpu_seconds") -> float:
    """After its last validation, a run that has failed scores 0, and one that has collapsed keeps its score."""
    times, scores = ([point[name] for point in run.points] for name in (cost, score))
    return float(np.interp(spent, times, scores, right=0 if run.failure else None))


def mean_accuracy(run: Run, budget: float, cost: str = "cpu_seconds") -> float:
    """Returns what tuning maximizes. It is less noisy than the time to a target, and every run has one."""
    return statistics.fmean(accuracy_at(run, budget * (i + 0.5) / 1000, cost=cost) for i in range(1000))


def interval(values: Sequence[float]) -> tuple[float, ...]:
    """Returns the mean and, given two values or more, the ends of its 95% t interval."""
    mean, freedom = statistics.fmean(values), len(values) - 1
    if freedom == 0:
        return (mean,)

    def excess(t: float) -> float:
        return float(mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True)) - 0.05

    t = float(mpmath.findroot(excess, (1.9, 13), solver="bisect", verify=False))
    margin = t * statistics.stdev(values) / math.sqrt(len(values))
    return mean, mean - margin, mean + margin


def geometric_interval(values: Sequence[float]) -> tuple[float, ...]:
    return tuple(map(math.exp, interval([math.log(value) for value in values])))


def show(figures: tuple[float, ...], digits: int) -> str:
    mean, *ends = (f"{figure:,.{digits}f}" for figure in figures)
    return f"{mean} ({' to '.join(ends)})" if ends else mean


def target_of(baseline: Sequence[Run], budget: float) -> float | None:
    """Returns the accuracy to race to, or None if the baseline has not clearly learnt."""
    starts = [run.points[0]["strict"] for run in baseline]
    start, end = statistics.fmean(starts), statistics.fmean(accuracy_at(run, budget) for run in baseline)
    return start + TARGET_SHARE * (end - start) if end - start >= LEAST_GAIN else None


def cost_cells(runs: Sequence[Run], baseline: Sequence[Run], target: float, cost: str) -> list[str]:
    """Returns the cost of reaching the target, and the baseline's cost over it, paired by seed."""

    def spent(run: Run) -> float | None:
        point = reaching(run.points, target)
        return point[cost] if point else None

    ours, theirs = [*map(spent, runs)], [*map(spent, baseline)]
    if None in ours:  # a mean over the other seeds would flatter the contender
        return [f"not reached on {ours.count(None)} of {len(ours)} seeds", ""]
    costs = [value for value in ours if value]
    if len(costs) < len(ours):
        return ["starts above the target", ""]
    ratios = [base / value for base, value in zip(theirs, costs, strict=True) if base]
    compared = runs is not baseline and len(ratios) == len(costs)
    return [show(geometric_interval(costs), 0), show(geometric_interval(ratios), 2) if compared else ""]


def table(runs: dict[str, list[Run]], budget: float) -> str:
    """Takes each contender's runs in the same order of seeds, the baseline first."""
    baseline = next(iter(runs.values()))
    target, last = target_of(baseline, budget), baseline[0].points[-1]
    scores = [score for score in ("strict", "lenient") if score in last]
    costs = [cost for cost in COSTS if last[cost] and target is not None]
    header = ["contender", *(f"{score} at the {end}, %" for score in scores for end in ("start", "budget"))]
    header += [title for cost in costs for title in (f"{COSTS[cost]} to the target", "speed-up")]
    rows = [header, ["---"] * len(header)]
    for name, own in runs.items():
        endings = ["failed" if run.failure else "collapsed" if has_collapsed(run.points) else "" for run in own]
        early = ", ".join(f"{count} {ending}" for ending, count in Counter(endings).items() if ending)
        row = [f"{name} ({early})" if early else name]
        # A run that has ended at the target says nothing of the accuracy that it would have come to.
        whole = all(ending or run.points[-1]["cpu_seconds"] >= budget for ending, run in zip(endings, own, strict=True))
        for score in scores:
            row.append(f"{statistics.fmean(run.points[0][score] for run in own):.1f}")
            row.append(show(interval([accuracy_at(run, budget, score) for run in own]), 1) if whole else "")
        if target is not None:
            row += [cell for cost in costs for cell in cost_cells(own, baseline, target, cost)]
        rows.append(row)
    notes = [f"The budget is {budget:g} CPU seconds."]
    if target is None:
        notes.append(f"There is no target, since the baseline gains under {LEAST_GAIN} points.")
    else:
        notes.append(f"The target is {target:.1f}%.")
    if len({run.build for own in runs.values() for run in own}) > 1:
        notes.append("The runs are from different builds of treepo, whose speeds may differ.")
    return " ".join(notes) + "\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def draw(curves: dict[str, list[list[Point]]], axes: dict[str, str], out: Path, target: float | None = None) -> None:
    """Draws a panel of accuracy against each cost in axes, with one colour for all the curves of a name."""
    import matplotlib.pyplot as plt  # it is slow to import

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "treepo"})
    figure, panels = plt.subplots(1, len(axes), figsize=(9, 3.6), layout="constrained", sharey=True, squeeze=False)
    labelled = set()
    for panel, (cost, title) in zip(panels[0], axes.items(), strict=True):
        for i, (name, own) in enumerate(curves.items()):
            for points in own:
                label = None if name in labelled else name
                panel.plot([p[cost] for p in points], [p["strict"] for p in points], f".-C{i}", label=label)
                labelled.add(name)
        if target is not None:
            panel.axhline(target, color="gray", linestyle=":")
        ends = [points[-1][cost] for own in curves.values() for points in own]
        if max(ends) > 5 * min(ends) > 0:  # a slow contender would squeeze the others' curves
            panel.set_xscale("symlog", linthresh=min(ends), linscale=1.5)
            title += f", on a log scale past {min(ends):.0f}"
        panel.set(xlabel=title)
        panel.grid(alpha=0.3)
    panels[0, 0].set(ylabel="held-out accuracy, %")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(out, metadata={"Date": None})
    plt.close(figure)
