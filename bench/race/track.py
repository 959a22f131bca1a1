"""Reads track.yaml, and puts the recipe of a run together. It starts no process."""

import ast
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[2]
Keys = dict[str, Any]
Axes = dict[str, dict[str, Keys]]  # by axis and then by option, the keys that the option sets
Choice = dict[str, str]  # an option for each axis


class RaceError(Exception):
    """A failure whose message is all that the user needs."""


@dataclass(frozen=True)
class Task:
    name: str
    budget: float
    validate_every: int
    keys: Keys
    grid: dict[str, Any] = field(default_factory=dict)
    reserved: bool = False
    gym: list[str] | None = None  # the arguments of "treepo data reasoning-gym"
    game: dict[str, int] | None = None  # the options of TextArena's game
    sft: Keys | None = None  # the keys of "treepo sft"; the nano model has a warm start of its own


@dataclass(frozen=True)
class Contender:
    name: str
    keys: Keys = field(default_factory=dict)
    grid: dict[str, Any] = field(default_factory=dict)
    final: bool = False
    tuned_as: str | None = None  # on the reserved tasks it takes this contender's options, and needs no search
    program: str | None = None  # a Python module that takes the place of "treepo train"
    tasks: list[str] | None = None  # the only tasks that it can run
    budget_factor: float = 1  # a run with more than the task's budget ends at the target
    tuning_responses: int | None = None  # tune it by treepo's runs, on their accuracy over this many responses

    def can_run(self, task: Task) -> bool:
        return self.tasks is None or task.name in self.tasks


class Track:
    def __init__(self, path: Path) -> None:
        data = yaml.safe_load(path.read_text())
        try:
            self.tasks = {name: Task(name, **task) for name, task in data["tasks"].items()}
            self.contenders = {name: Contender(name, **each) for name, each in data["contenders"].items()}
        except TypeError as error:
            raise RaceError(f"{path}: {error}; track.py lists the fields of a task and of a contender") from None
        self.grid: dict[str, Any] = data["grid"]
        self.tuning_seed: int = data["seeds"]["tuning"]
        self.trial_seeds: list[int] = data["seeds"]["trial"]
        self.final_seeds: list[int] = data["seeds"]["final"]
        self.tuned_on = self.open_task(data["tuned_on"])
        self.baseline = next(iter(self.contenders.values()))
        for each in self.contenders.values():
            if each.tuned_as:
                self.entrants(self.tuned_on, [each.tuned_as])  # it refuses an unknown name
        if {self.tuning_seed, *self.trial_seeds} & {*self.final_seeds}:
            raise RaceError(f"{path}: a final seed is also a tuning or trial seed; give the final table its own")

    def task(self, name: str) -> Task:
        if name not in self.tasks:
            raise RaceError(f"there is no task {name}; use one of {', '.join(self.tasks)}")
        return self.tasks[name]

    def open_task(self, name: str) -> Task:
        """Returns a task on which one may tune and try ideas."""
        if self.task(name).reserved:
            others = " or ".join(task.name for task in self.tasks.values() if not task.reserved)
            raise RaceError(f"{name} is reserved for the final table; tune and try ideas on {others}")
        return self.tasks[name]

    def entrants(self, task: Task, names: list[str]) -> list[Contender]:
        """Returns the named contenders, or with no names those of the final table that can run the task."""
        able = {name: each for name, each in self.contenders.items() if each.can_run(task)}
        for name in names:
            if name not in able:
                raise RaceError(f"{task.name} has no contender {name}; use one of {', '.join(able)}")
        return [able[name] for name in dict.fromkeys(names)] or [each for each in able.values() if each.final]

    def axes(self, task: Task, contender: Contender) -> Axes:
        axes = {}
        for name, axis in (task.grid | self.grid | task.grid | contender.grid).items():  # the task's come first
            if axis is not None:
                axes[name] = {str(v): {axis["key"]: v} for v in axis["values"]} if "key" in axis else axis
        return axes

    def first_choice(self, task: Task, contender: Contender) -> Choice:
        return {name: next(iter(options)) for name, options in self.axes(task, contender).items()}

    def keys(self, task: Task, contender: Contender, choice: Choice) -> Keys:
        """Returns the keys by which contenders differ."""
        axes, keys = self.axes(task, contender), dict(contender.keys)
        for axis, option in choice.items():
            if option not in axes.get(axis, {}):
                raise RaceError(f"the grid of {contender.name} on {task.name} has no {axis} {option}; add it there")
            keys |= axes[axis][option]
        return keys


def digest(*settings: Any) -> str:
    """Identifies settings, with the code of each Python file that they name. Comments in that code do not count."""

    def with_code(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: with_code(item) for key, item in value.items()}
        if isinstance(value, str) and value.endswith(".py"):
            if not (ROOT / value).is_file():
                raise RaceError(f"there is no file {value}; give its path from the repository's root")
            return ast.unparse(ast.parse((ROOT / value).read_text()))
        return value

    return hashlib.sha256(json.dumps([*map(with_code, settings)], sort_keys=True).encode()).hexdigest()[:10]


def save(path: Path, content: dict[str, Any]) -> None:
    """Writes JSON that is either whole or absent."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps({"format_version": 1} | content, indent=2) + "\n")
    partial.replace(path)


def load(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_text())
    if content.pop("format_version", None) != 1:
        raise RaceError(f"{path} is not in format 1, which this version reads; delete it to measure it again")
    return content
