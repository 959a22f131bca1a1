"""Searches a contender's grid one axis at a time, and remembers the best options in tuned.json."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .track import Axes, Choice, Contender, Task, Track, digest, load, save


def search(axes: Axes, first: Choice, score: Callable[[Choice], float]) -> Iterator[tuple[Choice, float]]:
    """Yields the best choice so far after each trial."""
    best, best_score, tried = first, score(first), [first]
    yield best, best_score
    for axis in axes:
        for option in axes[axis]:
            if (choice := best | {axis: option}) not in tried:
                tried.append(choice)
                if (new_score := score(choice)) > best_score:
                    best, best_score = choice, new_score
                yield best, best_score


class Tuned:
    """The searches' results. One counts only as long as its task, contender and grid stay the same."""

    def __init__(self, track: Track, path: Path) -> None:
        self.track, self.path = track, path
        self.entries: dict[str, dict[str, Any]] = load(path) if path.exists() else {}
        self._saving = threading.Lock()

    def store(self, name: str, entry: dict[str, Any]) -> None:
        with self._saving:
            self.entries[name] = entry
            save(self.path, dict(sorted(self.entries.items())))

    def subject(self, task: Task, contender: Contender) -> str:
        settings = vars(task), contender.keys, contender.tuning_responses
        return digest(*settings, self.track.axes(task, contender), self.track.tuning_seed)

    def entry(self, task: Task, contender: Contender) -> dict[str, Any]:
        """Returns the best choice, the number of trials, and whether the search is complete."""
        entry = self.entries.get(f"{task.name}/{contender.name}", {})
        if entry.get("subject") == self.subject(task, contender):
            return entry
        return {"choice": self.track.first_choice(task, contender), "trials": 0, "complete": False}

    def tune(self, task: Task, contender: Contender, score: Callable[[Choice], float], most: int | None) -> None:
        """Searches until the search is complete, or has had the given number of trials."""
        known = self.entry(task, contender)
        if known["complete"] or (most is not None and known["trials"] >= most):
            return
        name, subject = f"{task.name}/{contender.name}", self.subject(task, contender)
        steps = search(self.track.axes(task, contender), self.track.first_choice(task, contender), score)
        for trials, (choice, accuracy) in enumerate(steps, 1):
            entry = {"choice": choice, "mean_accuracy": round(accuracy, 2), "trials": trials, "complete": False}
            self.store(name, entry | {"subject": subject})
            if trials == most:
                return
        self.store(name, self.entries[name] | {"complete": True})
