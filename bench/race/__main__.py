"""Races RL methods to a held-out accuracy. Each stage keeps its finished runs, so the same command resumes it."""

import argparse
import fcntl
import json
import math
import signal
import sys
from functools import partial
from pathlib import Path

import psutil

from . import results, starts
from .runs import Run, Runner, Start
from .track import ROOT, Choice, Contender, Keys, RaceError, Task, Track, digest
from .tuning import Tuned


class Race:
    def __init__(self, track: Track, tuned: Tuned, runner: Runner) -> None:
        self.track, self.tuned, self.runner = track, tuned, runner
        self.prepared: dict[str, Start] = {}

    def start(self, task: Task) -> Start:
        if task.name not in self.prepared:
            self.prepared[task.name] = starts.prepare(self.runner, task)
        return self.prepared[task.name]

    def run(self, task: Task, contender: Contender, choice: Choice, seed: int, goal: float = math.inf) -> Run:
        start = self.start(task).with_keys(self.track.keys(task, contender, choice))
        return self.runner.run(task, contender, start, seed, goal)

    def trial(self, task: Task, contender: Contender, choice: Choice) -> float:
        """Returns the mean accuracy over the budget.

        A slow program with the baseline's algorithm is tuned by the baseline's runs, as its cost follows its responses.
        """
        start = self.start(task).with_keys(self.track.keys(task, contender, choice))
        runs_as = self.track.baseline if contender.tuning_responses else contender
        run = self.runner.run(task, runs_as, start, self.track.tuning_seed)
        if contender.tuning_responses:
            per_step = start.keys["data.train_batch_size"] * start.keys["actor_rollout_ref.rollout.n"]
            accuracy = results.mean_accuracy(run, contender.tuning_responses / per_step, "step")
        else:
            accuracy = results.mean_accuracy(run, task.budget)
        self.runner.note(f"{contender.name} with {describe(choice)}: a mean accuracy of {accuracy:.1f}%")
        return accuracy

    def searcher(self, task: Task, contender: Contender) -> tuple[Task, Contender]:
        """Returns the task and the contender whose search gives a contender its options."""
        if not task.reserved:
            return task, contender
        return self.track.tuned_on, self.track.contenders[contender.tuned_as or contender.name]

    def settings(self, task: Task, contender: Contender) -> str:
        tuned_on, searcher = self.searcher(task, contender)
        entry = self.tuned.entry(tuned_on, searcher)
        search = f"{'a complete' if entry['complete'] else 'an incomplete'} search"
        search += f" for {searcher.name}" * (searcher is not contender) + f" on {tuned_on.name}"
        return f"- {contender.name}: {describe(entry['choice'])}; {search}, trials: {entry['trials']}"

    def tune(self, task: Task, contenders: list[Contender], most: int | None = None) -> None:
        self.start(task)
        self.runner.together(
            partial(self.tuned.tune, task, each, partial(self.trial, task, each), most) for each in contenders
        )
        for contender in contenders:
            print(self.settings(task, contender))

    def compare(self, task: Task, contenders: list[Contender]) -> None:
        """Prints and saves a task's table. Contenders with a larger budget run last, since they end at the target."""
        contenders = [self.track.baseline, *(each for each in contenders if each is not self.track.baseline)]
        seeds = self.track.final_seeds if task.reserved else self.track.trial_seeds
        choices = {each.name: self.tuned.entry(*self.searcher(task, each))["choice"] for each in contenders}
        self.start(task)
        runs: dict[str, list[Run]] = {contender.name: [] for contender in contenders}

        def race(group: list[Contender], goal: float) -> None:
            entries = [(each, choices[each.name], seed) for seed in seeds for each in group]
            done = self.runner.together(partial(self.run, task, *entry, goal) for entry in entries)
            for entry, run in zip(entries, done, strict=True):
                runs[entry[0].name].append(run)

        race([each for each in contenders if each.budget_factor == 1], math.inf)
        baseline = runs[self.track.baseline.name]
        if target := results.target_of(baseline, task.budget):
            race([each for each in contenders if each.budget_factor != 1], target)
        runs = {name: own for name, own in runs.items() if own}

        axes = {cost: title for cost, title in results.COSTS.items() if baseline[0].points[-1][cost]}
        curves = {name: [run.points for run in own] for name, own in runs.items()}
        results.draw(curves, axes, self.runner.work / f"{task.name}.svg", target)
        report = f"## {task.name}\n\n{self.runner.machine}; seeds {seeds}. {results.table(runs, task.budget)}\n"
        report += "".join(self.settings(task, each) + "\n" for each in contenders)
        (self.runner.work / f"{task.name}.md").write_text(f"{report}\n![Accuracy by cost]({task.name}.svg)\n")
        print(report)

    def final(self, names: list[str]) -> None:
        reserved = [*map(self.track.task, names)] or [task for task in self.track.tasks.values() if task.reserved]
        for task in reserved:  # a start that is out of range should not fail only after hours of tuning
            self.start(task)
        entrants = self.track.entrants(self.track.tuned_on, [])
        self.tune(self.track.tuned_on, [each for each in entrants if not each.tuned_as])
        for task in reserved:
            self.compare(task, self.track.entrants(task, []))

    def screen(self, task: Task, contenders: list[Contender], batches: int) -> None:
        """Prints each contender's noise times cost, at its first options, as a ratio to the baseline's."""

        def keys(contender: Contender) -> Keys:
            return self.track.keys(task, contender, self.track.first_choice(task, contender))

        base = self.start(task).keys | keys(self.track.baseline)
        base["actor_rollout_ref.actor.ppo_mini_batch_size"] = "${data.train_batch_size}"
        schemes = {c.name: keys(c) for c in contenders if c is not self.track.baseline and not c.program}
        if not schemes:
            raise RaceError("there is nothing to screen; name a contender that treepo runs, besides the baseline")
        folder = self.runner.work / task.name / f"screen-{digest(base, schemes, batches)}"
        if not (folder / "table.md").exists():
            recipe = self.runner.write_recipe(folder, base)
            flags = [f"--recipe={recipe}", f"--noise-batches={batches}", f"--out={folder}"]
            for name, own in schemes.items():
                changes = (f"{key}={flow(value)}" for key, value in own.items() if value != base.get(key))
                flags.append(f"--scheme={name} {' '.join(changes)}")
            table = self.runner.call(folder, "bench", "algorithms", *flags)
            (folder / "table.md").write_text(table.replace("| recipe |", f"| {self.track.baseline.name} |"))
        print((folder / "table.md").read_text())


def flow(value: object) -> str:
    """Writes a value as an argument of treepo's, without spaces."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{flow(item)}" for key, item in value.items()) + "}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def describe(choice: Choice) -> str:
    return ", ".join(f"{axis} {option}" for axis, option in choice.items())


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"is {text}; use 1 or more")
    return int(text)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.race", description=__doc__)
    parser.add_argument("--treepo", type=Path, default=ROOT / "bin/treepo", help="the binary")
    parser.add_argument("--work", type=Path, default=ROOT / ".cache/race", help="the folder of the runs and tables")
    parser.add_argument("--threads", type=positive, default=1, help="threads of each run")
    parser.add_argument("--jobs", type=positive, help="runs at a time; by default as many as the cores allow")
    parser.add_argument("--track", type=Path, default=ROOT / "bench/race/track.yaml", help="tuned.json lies beside it")
    stages = parser.add_subparsers(dest="stage")
    stages.add_parser("start", help="make and check starting models").add_argument("tasks", nargs="*")
    screen = stages.add_parser("screen", help="compare gradients by noise times cost, without training")
    screen.add_argument("--batches", type=positive, default=32, help="batches of each contender; an even number")
    tune = stages.add_parser("tune", help="search the grid, on the tuning seed")
    tune.add_argument("--trials", type=positive, help="stop each contender's search after this many trials")
    compare = stages.add_parser("compare", help="race against the baseline, on the trial seeds")
    for stage in screen, tune, compare:
        stage.add_argument("task", help="a task that is not reserved")
        stage.add_argument("contenders", nargs="*", help="by default those of the final table")
    final = stages.add_parser("final", help="complete the tuning, and race on the reserved tasks; this is the default")
    final.add_argument("tasks", nargs="*", help="by default all of them")
    parser.set_defaults(tasks=[])
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    jobs = options.jobs or max(1, (psutil.cpu_count(logical=False) or 1) // options.threads)
    track, runner = Track(options.track), Runner(options.treepo, options.work, options.threads, jobs)
    runner.work.mkdir(parents=True, exist_ok=True)
    with (runner.work / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RaceError(f"another race is running in {runner.work}; wait for it, or stop it") from None
        race = Race(track, Tuned(track, options.track.with_name("tuned.json")), runner)
        if options.stage in (None, "final"):
            race.final(options.tasks)
        elif options.stage == "start":
            for task in [*map(track.task, options.tasks or track.tasks)]:
                race.start(task)
        else:
            task = track.open_task(options.task)
            contenders = track.entrants(task, options.contenders)
            if options.stage == "screen":
                race.screen(task, contenders, options.batches)
            elif options.stage == "tune":
                race.tune(task, contenders, options.trials)
            else:
                race.compare(task, contenders)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the run in progress is ended too
    try:
        main()
    except RaceError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("interrupted; the same command goes on after the last finished run")
