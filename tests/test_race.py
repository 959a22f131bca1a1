"""The logic of "make race". A scripted trainer stands in for treepo wherever a test starts runs."""

import json
import math
import re
import subprocess
import sys

import psutil
import pytest
import yaml

from bench.race import results, scores, starts
from bench.race.__main__ import main
from bench.race.game import Environment
from bench.race.runs import Meter, Run, Runner, Start, cpu_seconds
from bench.race.track import ROOT, Contender, RaceError, Task, Track, digest
from bench.race.tuning import search

# Each step takes CPU time in a child process, and raises the accuracy by `gain` times `rate`.
TRAINER = """
import json, os, pathlib, sys, time
command, recipe = sys.argv[1], sys.argv[2].removeprefix("--set=")
keys = dict(line.split(": ", 1) for line in open(recipe).read().splitlines() if ": " in line)
folder, start = pathlib.Path(keys["trainer.default_local_dir"]), float(keys.get("start", 0.2))
if command == "eval":
    sys.exit(print(json.dumps({"metrics": {"val/acc/mean@1": start}, "response_length": 1})))
if "trainer.val_only" in keys:
    sys.exit((folder / "warm_start").mkdir())
with open(folder.parents[1] / "started", "a") as file:
    print(folder.parent.name, keys["trainer.seed"], file=file)
if len(open(file.name).readlines()) == int(os.environ.get("KILL_RUN", 0)):
    (folder / "metrics.jsonl").write_text('{"step": 1, "val/acc/mean@1": 0.99, "timing_s/step": 0}\\n')
    os.kill(os.getpid(), 9)
for step in range(1, 1000):
    began = time.monotonic()
    if step == int(keys.get("fails_at", -1)):
        sys.exit("it diverged")
    if os.fork() == 0:
        while time.process_time() < 0.03:
            pass
        os._exit(0)
    os.wait()
    accuracy = start + step * float(keys["gain"]) * float(keys["rate"])
    with open(folder / "metrics.jsonl", "a") as file:
        row = {"step": step, "val/acc/mean@1": accuracy, "timing_s/step": time.monotonic() - began}
        row["perf/trained_tokens"] = int(step <= int(keys.get("signal_until", 0)))
        print(json.dumps(row), file=file)
"""
SIZES = {"data.train_batch_size": 1, "actor_rollout_ref.rollout.n": 1}


@pytest.fixture
def race(tmp_path, monkeypatch):
    """Returns a function that runs the race's command on a small track, and returns the runs that it started."""
    monkeypatch.setattr("bench.race.runs.POLL_SECONDS", 0.003)
    (tmp_path / "treepo").write_text(f"#!{sys.executable} -S\n{TRAINER}")
    (tmp_path / "treepo").chmod(0o755)
    task = {"budget": 0.06, "validate_every": 1, "keys": SIZES}
    track = {
        "seeds": {"tuning": 0, "trial": [1], "final": [8, 9]},
        "tuned_on": "open",
        "tasks": {"open": task, "held": task | {"reserved": True}, "easy": task | {"keys": SIZES | {"start": 0.5}}},
        "grid": {"rate": {"key": "rate", "values": [0.1, 1]}},
        "contenders": {"base": {"final": True, "keys": {"gain": 0.1}}, "idea": {"keys": {"gain": 0.2}}},
    }
    (tmp_path / "track.yaml").write_text(yaml.safe_dump(track, sort_keys=False))
    log = tmp_path / "started"

    def run(*arguments):
        log.touch()
        before = len(log.read_text().splitlines())
        files = [f"--treepo={tmp_path}/treepo", f"--work={tmp_path}", f"--track={tmp_path}/track.yaml"]
        main([*files, "--jobs=1", *arguments])
        return sorted(log.read_text().splitlines()[before:])

    return run


def curve(*accuracies, pace=10):
    costs = [{"cpu_seconds": pace * i, "seconds": pace * i / 2, "moves": 0} for i in range(len(accuracies))]
    return Run([cost | {"strict": accuracy} for cost, accuracy in zip(costs, accuracies, strict=True)])


def test_a_race_goes_on_after_its_last_finished_run(race, tmp_path, monkeypatch):
    monkeypatch.setenv("KILL_RUN", "2")
    with pytest.raises(RaceError, match="exited with -9"):
        race()
    assert race() == ["held 8", "held 9", "open 0"]
    table = (tmp_path / "held.md").read_text()
    assert "| base | 20.0 |" in table and "rate 1; a complete search on open, trials: 2" in table
    assert "idea" not in table and (tmp_path / "held.svg").exists()
    assert race() == [] and (tmp_path / "held.md").read_text() == table
    assert race("--jobs=2") == ["held 8", "held 9"]  # times are measured anew, and the tuning is kept


def test_tuning_stops_at_its_trials_and_is_void_once_the_contender_changes(race, tmp_path):
    def entry():
        return json.loads((tmp_path / "tuned.json").read_text())["open/idea"]

    assert len(race("tune", "open", "idea", "--trials=1")) == 1 and not entry()["complete"]
    assert len(race("tune", "open", "idea")) == 1 and entry()["complete"] and entry()["choice"] == {"rate": "1"}
    (tmp_path / "track.yaml").write_text((tmp_path / "track.yaml").read_text().replace("gain: 0.2", "gain: -0.05"))
    assert len(race("tune", "open", "idea")) == 2 and entry()["choice"] == {"rate": "0.1"}


def test_a_slow_contender_is_tuned_by_the_baselines_runs_and_stops_at_the_target(race, tmp_path):
    track = yaml.safe_load((tmp_path / "track.yaml").read_text())
    track["contenders"]["same"] = {"keys": {"gain": 0.1}, "tuning_responses": 1}
    track["contenders"]["slow"] = {"keys": {"gain": 0.1}, "budget_factor": 1000}
    (tmp_path / "track.yaml").write_text(yaml.safe_dump(track, sort_keys=False))
    assert len(race("--jobs=2", "tune", "open", "base", "same")) == 2
    assert json.loads((tmp_path / "tuned.json").read_text())["open/same"]["mean_accuracy"] == 25
    race("compare", "open", "slow")
    target = float(re.search(r"The target is ([0-9.]+)%", (tmp_path / "open.md").read_text())[1])
    *_, before, last = json.loads(next(tmp_path.glob("open/slow-*/result.json")).read_text())["points"]
    assert before["strict"] - 0.1 < target < last["strict"] + 0.1


def test_an_ablation_takes_the_options_of_another_contender(race, tmp_path):
    def enter(tuned_as):
        track = yaml.safe_load((tmp_path / "track.yaml").read_text())
        track["contenders"]["idea"] = {"final": True, "tuned_as": tuned_as, "keys": {"gain": -0.01}}
        (tmp_path / "track.yaml").write_text(yaml.safe_dump(track, sort_keys=False))
        return race()

    assert enter("base").count("open 0") == 2
    assert "- idea: rate 1; a complete search for base on open" in (tmp_path / "held.md").read_text()
    with pytest.raises(RaceError, match="no contender bsae"):
        enter("bsae")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(f"{stage} held", "held is reserved") for stage in ("tune", "compare", "screen")]
    + [("start easy", "starts at 50.0%, outside"), ("tune opne", "no task opne"), ("tune open x", "no contender x")],
)
def test_refusals(race, arguments, message):
    with pytest.raises(RaceError, match=message):
        race(*arguments.split())


def test_only_a_failure_in_training_is_a_result(race, tmp_path):
    runner = Runner(tmp_path / "treepo", tmp_path, 1, 1)
    start = Start(SIZES | {"gain": 0.1, "rate": 1}, {"strict": 20})
    arguments = Task("open", 60, 1, {}), Contender("base")
    with pytest.raises(RaceError, match="it diverged"):
        runner.run(*arguments, start.with_keys({"fails_at": 1}), 0)
    run = runner.run(*arguments, start.with_keys({"fails_at": 7}), 0)
    assert run.failure == "it diverged" and results.accuracy_at(run, 60) == 0


def test_a_run_without_a_signal_ends_and_keeps_its_score(race, tmp_path):
    start = Start(SIZES | {"gain": 0.1, "rate": 1, "signal_until": 3}, {"strict": 20})
    run = Runner(tmp_path / "treepo", tmp_path, 1, 1).run(Task("open", 60, 1, {}), Contender("base"), start, 0)
    assert run.points[-1]["step"] == 4
    assert "| base (1 collapsed) | 20.0 | 60.0 |" in results.table({"base": [run]}, 60)


def test_cpu_time_includes_children_that_have_ended():
    before = cpu_seconds([psutil.Process()])
    subprocess.run([sys.executable, "-Sc", "import time\nwhile time.process_time() < 0.2: pass"], check=True)
    assert cpu_seconds([psutil.Process()]) - before > 0.15  # the kernel reports it in ticks of 0.01


def test_start_up_and_validation_are_not_timed():
    meter = Meter({"strict": 20, "lenient": 25})
    rows = {
        7: {"step": 1, "environment/steps": 4, "timing_s/step": 2},
        12: {"step": 2, "environment/steps": 5, "v/acc/mean@1": 0.3, "timing_s/testing": 3},
        16: {"step": 3, "environment/steps": 6, "v/acc/mean@1": 0.4, "v/lenient/mean@1": 0.5, "timing_s/testing": 2},
    }
    cpu = 0
    for second in range(1, 17):
        cpu += 0.5 if second in (6, 7, 8, 9, 13, 14) else 2  # in training, and otherwise
        meter.read_clocks(second, cpu)
        if second in rows:
            meter.add(rows[second])
    figures = [[point[name] for name in ("strict", "seconds", "cpu_seconds", "moves")] for point in meter.points]
    assert figures == [[20, 0, 0, 0], [30, 4, 2, 9], [40, 6, 3, 15]] and meter.points[2]["lenient"] == 50


def test_the_time_to_a_target_is_that_of_the_first_crossing():
    points = curve(20, 40, 25, 60).points
    assert [results.reaching(points, target)["cpu_seconds"] for target in (10, 35, 40, 53)] == [0, 7.5, 10, 28]
    assert results.reaching(points, 61) is None
    assert results.mean_accuracy(curve(20, 40, 40), 20) == pytest.approx(35)


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (3, 4.303), (5, 2.776), (31, 2.042)])
def test_intervals_agree_with_the_published_t_table(count, t):
    error = math.sqrt((count + 1) / 12)  # of the mean of 0 to count - 1
    mean, low, high = results.interval(range(count))
    assert ((mean - low) / error, (high - mean) / error) == pytest.approx((t, t), abs=5e-4)


def test_the_table_pairs_seeds_and_hides_no_miss():
    baseline = [curve(20, *[60] * 5, pace=pace) for pace in (8, 16, 32)]
    fast = [curve(20, *[60] * 10, pace=pace) for pace in (4, 8, 16)]
    table = results.table({"base": [curve(20, 20, 20, 20, 20)]}, 40)
    assert "There is no target" in table and "speed-up" not in table
    table = results.table({"base": baseline, "fast": fast, "uneven": [*fast[:2], curve(20, 30, pace=40)]}, 40)
    assert "The target is 50.0%." in table
    assert "| fast | 20.0 | 60.0 (60.0 to 60.0) | 6 (1 to 34) | 2.00 (2.00 to 2.00) |" in table
    assert "| 12 (2 to 67) |  |" in table and "| not reached on 1 of 3 seeds |  |" in table


def test_the_search_keeps_the_best_option_of_each_axis_and_repeats_no_trial():
    landscape = {"aa": 1, "ba": 0, "ab": 2, "ac": 0}
    axes, tried = {"rate": dict.fromkeys("ab"), "loss": dict.fromkeys("abc")}, []

    def score(choice):
        tried.append("".join(choice.values()))
        return landscape[tried[-1]]

    assert [*search(axes, {"rate": "a", "loss": "a"}, score)][-1] == ({"rate": "a", "loss": "b"}, 2)
    assert tried == [*landscape]


def test_a_changed_hook_is_another_run(tmp_path):
    def of(code):
        (tmp_path / "hook.py").write_text(code)
        return digest({"path": str(tmp_path / "hook.py")})

    assert of("a = 1") == of("a = 1  # one") != of("a = 2")


def test_treepo_accepts_every_contender_and_option(treepo, tmp_path):
    track = Track(ROOT / "bench/race/track.yaml")
    entries = [(task, track.baseline, {}) for task in track.tasks.values()]
    entries += [(track.tuned_on, each, {}) for each in track.contenders.values() if not each.program]
    axes = track.axes(track.tuned_on, track.baseline)
    entries += [(track.tuned_on, track.baseline, {axis: option}) for axis in axes for option in [*axes[axis]][1:]]
    for task, contender, change in entries:
        keys = task.keys | track.keys(task, contender, track.first_choice(task, contender) | change)
        keys |= {"actor_rollout_ref.model.path": "model", "data.train_files": "train.parquet"}
        keys |= {"actor_rollout_ref.actor.ppo_mini_batch_size": keys["data.train_batch_size"]}
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
        done = subprocess.run([treepo, "train", tmp_path / "recipe.yaml", "--dry-run"], capture_output=True, cwd=ROOT)
        assert done.returncode == 0, (task.name, contender.name, change, done.stderr)


@pytest.mark.parametrize("name", starts.SOLUTIONS)
def test_the_solutions_for_sft_are_right_by_reasoning_gym(name):
    import reasoning_gym

    for entry in reasoning_gym.create_dataset(name, size=100, seed=0):
        assert scores.number(starts.SOLUTIONS[name](entry["question"]), entry["answer"])["acc"] == 1


@pytest.mark.parametrize(
    ("response", "truth", "strict", "lenient"),
    [
        ("2-5=-3\nAnswer: -3\n", "-3", 1, 1),
        ("2-5=-3", "-3", 0, 1),
        ("2-5=-3\nAnswer: 3", "-3", 0, 0),
        ("Answer: -3", "3", 0, 0),
        ("Answer: 3\nAnswer: 4", "3", 0, 0),
        ("", "0", 0, 0),
    ],
)
def test_scores(response, truth, strict, lenient):
    assert scores.number(response, truth) == {"score": strict, "acc": strict, "lenient": lenient}


def test_the_game_pays_only_a_win():
    def play(*moves):
        game = Environment(max_number=15, max_turns=2)
        game.reset({}, 0)
        secret = game.game.game_number
        texts = [move.format(*((secret + i - 1) % 15 + 1 for i in range(4))) for move in moves]
        result = scores.guess_the_number({"tool_rewards": [game.step(text)[1] for text in texts]})
        return result["acc"], result["lenient"]

    assert [play("[{1}]", "[{0}]"), play("{0}"), play("[{3}]", "[{2}]", "[{1}]")] == [(1, 1), (0, 1), (0, 0)]
