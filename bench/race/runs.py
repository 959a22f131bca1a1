"""Starts the processes, times each run without its validations, and keeps its result."""

import contextlib
import hashlib
import json
import math
import os
import platform
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil
import yaml

from .track import ROOT, Contender, Keys, RaceError, Task, digest, load, save

POLL_SECONDS = 0.05
COUNTS = {"tokens": "perf/generated_tokens", "trained_tokens": "perf/trained_tokens", "moves": "environment/steps"}
T = TypeVar("T")
Point = dict[str, float]  # a validation's scores in percent, and all that training had spent by then


@dataclass(frozen=True)
class Run:
    points: list[Point]
    failure: str | None = None  # why it ended before its budget, as when it diverged
    build: str = ""  # identifies the treepo binary


@dataclass(frozen=True)
class Start:
    """What all runs of a task start from."""

    keys: Keys  # the task's, with its data and its model
    scores: Point

    def with_keys(self, keys: Keys) -> "Start":
        return Start(self.keys | keys, self.scores)


def validation_scores(metrics: dict[str, Any]) -> Point:
    """Returns the strict and any lenient score among a step's metrics, or nothing if the step did not validate."""
    names = {"strict": "/acc/mean@", "lenient": "/lenient/mean@"}
    return {name: 100 * metrics[key] for name, part in names.items() for key in metrics if part in key}


def has_collapsed(points: list[Point]) -> bool:
    """Tells whether no group has had a signal since the validation before the last, so that RL has nothing to go on."""
    return len(points) > 1 and points[-1].get("trained_tokens", 0) == points[-2].get("trained_tokens") != 0


class Meter:
    """Turns readings of two clocks, and a run's rows of metrics, into points that follow the start's scores."""

    def __init__(self, start: Point) -> None:
        self.steps = 0
        self._walls: list[float] = []
        self._cpus: list[float] = []
        self._spent = dict.fromkeys(["seconds", "cpu_seconds", *COUNTS], 0.0)
        self._resumed: float | None = None  # when the first step began, or the last validation ended
        self.points: list[Point] = [{"step": 0} | start | self._spent]

    def read_clocks(self, wall: float, cpu: float) -> None:
        self._walls.append(wall)
        self._cpus.append(max([cpu, *self._cpus[-1:]]))  # a process's time is missing between its exit and its wait

    def add(self, row: dict[str, Any]) -> None:
        """Takes a row that has appeared since the clocks' last reading but one."""
        self.steps = row["step"]
        for name, key in COUNTS.items():
            self._spent[name] += row.get(key, 0)
        paused = self._walls[-1] - row.get("timing_s/testing", 0)
        if self._resumed is None:
            self._resumed = paused - row["timing_s/step"]
        if scores := validation_scores(row):
            paused = max(self._resumed, paused)
            cpu_before, cpu_after = np.interp([self._resumed, paused], self._walls, self._cpus)
            self._spent["seconds"] += paused - self._resumed
            self._spent["cpu_seconds"] += float(cpu_after - cpu_before)
            self._resumed = self._walls[-1]
            self.points.append({"step": self.steps} | scores | self._spent)


def cpu_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])  # user and system, its own and its ended children's
    return total


def follow(child: subprocess.Popen[bytes], metrics: Path, meter: Meter) -> Iterator[list[dict[str, Any]]]:
    """Reads the clocks until a process ends, and after each reading yields the new rows of its metrics."""
    root, listed, offset = psutil.Process(child.pid), -np.inf, 0
    while True:
        ended = root.status() == psutil.STATUS_ZOMBIE  # until it is waited for, its times can be read
        lines = []
        if metrics.exists() and metrics.stat().st_size > offset:
            with metrics.open("rb") as file:
                file.seek(offset)
                lines = file.read().split(b"\n")[:-1]
        if time.monotonic() > listed + 1:  # listing them takes far longer than reading their times
            processes, listed = [root, *root.children(recursive=True)], time.monotonic()
        meter.read_clocks(time.monotonic(), cpu_seconds(processes))
        offset += sum(len(line) + 1 for line in lines)
        yield [*map(json.loads, lines)]
        if ended:
            return
        time.sleep(POLL_SECONDS)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.machine()


def last_lines(log: Path, count: int) -> str:
    return "\n".join(log.read_text(errors="replace").strip().split("\n")[-count:])


class Runner:
    def __init__(self, treepo: Path, work: Path, threads: int, jobs: int) -> None:
        if not treepo.is_file():
            raise RaceError(f'there is no binary {treepo}; run "make build"')
        self.treepo, self.work, self.threads, self.python = treepo.resolve(), work.resolve(), threads, sys.executable
        self.build = hashlib.sha256(treepo.read_bytes()).hexdigest()[:10]
        self.machine = f"{processor()}, {threads} thread{'s' * (threads > 1)} for each run, {jobs} at a time"
        self._slots, self._stopping = threading.Semaphore(jobs), threading.Event()
        self._folders: dict[Path, threading.Lock] = {}  # two contenders may ask for the same run
        self.environment = os.environ | dict.fromkeys(["GOMAXPROCS", "OMP_NUM_THREADS"], str(threads))
        # Rewards, hooks and games run in "python3", which is thus the Python that runs the race.
        self.environment["PATH"] = str(Path(self.python).parent) + os.pathsep + os.environ["PATH"]
        self.environment["TREEPO_BIN"] = str(self.treepo)  # for a contender that is another program

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def together(self, jobs: Iterable[Callable[[], T]]) -> list[T]:
        """Calls functions that start runs, side by side. An error in one, or an interruption, ends all runs."""
        with ThreadPoolExecutor(64) as pool:
            futures = [*map(pool.submit, jobs)]
            try:
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            except BaseException:
                self._stopping.set()
                raise
        return [future.result() for future in futures]

    def write_recipe(self, folder: Path, keys: Keys) -> str:
        folder.mkdir(parents=True, exist_ok=True)
        own = {"trainer.default_local_dir": str(folder), "trainer.device": "cpu", "trainer.threads": self.threads}
        (folder / "recipe.yaml").write_text(yaml.safe_dump(keys | own, sort_keys=False))
        return str(folder / "recipe.yaml")

    def call(self, folder: Path, *arguments: str) -> str:
        """Runs a command of treepo's that is not timed, and returns its output."""
        self.note(f"treepo {arguments[0]} in {folder}")
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "log").open("w") as log:
            command = [str(self.treepo), *arguments]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=log, cwd=ROOT, env=self.environment)
        if done.returncode != 0:
            raise RaceError(f"treepo {arguments[0]} failed; {folder}/log ends:\n{last_lines(folder / 'log', 5)}")
        return done.stdout.decode()

    def run(self, task: Task, contender: Contender, start: Start, seed: int, goal: float = math.inf) -> Run:
        """Trains until a validation past the budget, the goal or a collapse, unless this machine has that result.

        An interrupted run starts over, since a resumed one would not take the same time.
        """
        prompts, budget = start.keys["data.train_batch_size"], task.budget * contender.budget_factor
        keys = start.keys | {
            "actor_rollout_ref.actor.ppo_mini_batch_size": prompts,
            "trainer.seed": seed,
            "trainer.test_freq": max(1, round(task.validate_every / prompts)),
            "trainer.val_before_train": False,
            "trainer.total_training_steps": 1_000_000,
            "trainer.save_checkpoints": False,
            "trainer.log_trees": 0,
            "trainer.logger": ["console"],
        }
        program = contender.program and contender.program.replace(".", "/") + ".py"
        subject = digest(keys, {"program": program}, budget, goal, self.machine)
        folder = self.work / task.name / f"{contender.name}-{seed}-{subject}"
        with self._folders.setdefault(folder, threading.Lock()):
            if not (folder / "result.json").exists():
                shutil.rmtree(folder, ignore_errors=True)
                command = [self.python, "-m", contender.program] if contender.program else [str(self.treepo), "train"]
                command.append(self.write_recipe(folder, keys))
                with self._slots:
                    run = self.measure(command, folder, Meter(start.scores), budget, goal)
                save(folder / "result.json", vars(run))
        run = Run(**load(folder / "result.json"))
        if run.failure:
            self.note(f"{folder} counts as a failure; delete it to try again. It ended with: {run.failure}")
        return run

    def measure(self, command: list[str], folder: Path, meter: Meter, budget: float, goal: float) -> Run:
        self.note(f"training for {budget:g} CPU seconds in {folder}")
        with (folder / "log").open("w") as log:
            child = subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT, env=self.environment)
        try:
            for rows in follow(child, folder / "metrics.jsonl", meter):
                if self._stopping.is_set():
                    raise RaceError("the race has stopped")
                for row in rows:
                    meter.add(row)
                    if validation_scores(row):
                        strict, spent = meter.points[-1]["strict"], meter.points[-1]["cpu_seconds"]
                        self.note(f"  {folder.name}, step {meter.steps}: {strict:.1f}% at {spent:.0f} CPU seconds")
                        if spent >= budget or strict >= goal or has_collapsed(meter.points):
                            return Run(meter.points, build=self.build)
        finally:
            child.kill()
            child.wait()
        # Only a failure in training is the contender's result: a wrong recipe or a signal says nothing about it.
        if meter.steps == 0 or child.returncode != 1:
            ending = f"{folder}/log ends:\n{last_lines(folder / 'log', 5)}"
            raise RaceError(f"the run exited with {child.returncode} at step {meter.steps}; {ending}")
        return Run(meter.points, last_lines(folder / "log", 1), self.build)
