"""Makes each task's data, and the model from which all its runs start."""

import json
import random
import re
import shutil
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import pyarrow.parquet

from .runs import Runner, Start, validation_scores
from .track import Keys, RaceError, Task, digest, load, save

LOWEST_START, HIGHEST_START = 10, 40  # the pass rate, in percent, that leaves RL both a signal and room to gain
TRAINING_PROMPTS, HELD_OUT_PROMPTS = 4000, 256
Chat = list[dict[str, str]]


def work_out_sum(question: str) -> str:
    first, *terms = re.findall(r"[-+]?[0-9]+", question.replace(" ", ""))
    total, lines = int(first), []
    for term in terms:
        lines.append(f"{total}{term}={total + int(term)}")
        total += int(term)
    return "\n".join([*lines, f"Answer: {total}"])


def work_out_legs(question: str) -> str:
    from reasoning_gym.arithmetic.leg_counting import ANIMALS  # it is slow to import

    lines, products = [], []
    for number, animals in re.findall(r"([0-9]+) ([a-z ]+)", question):
        legs = ANIMALS[animals if number == "1" else animals[:-1]]
        products.append(int(number) * legs)
        lines.append(f"{number} {animals}: {number}*{legs}={products[-1]}")
    return "\n".join([*lines, f"{'+'.join(map(str, products))}={sum(products)}", f"Answer: {sum(products)}"])


SOLUTIONS = {"chain_sum": work_out_sum, "leg_counting": work_out_legs}


def solved_questions(name: str, file: str) -> Iterator[Chat]:
    for row in pyarrow.parquet.read_table(file).to_pylist():
        yield [*row["prompt"], {"role": "assistant", "content": SOLUTIONS[name](row["prompt"][-1]["content"])}]


def random_games(options: dict[str, int]) -> Iterator[Chat]:
    """Yields games of legal moves that ignore the hints, so they teach no strategy."""
    from .game import Environment  # TextArena is slow to import

    for seed in count():
        game, chat = Environment(**options), []
        observation = game.reset({}, seed)
        for guess in random.Random(f"guesses {seed}").sample(range(1, options["max_number"] + 1), options["max_turns"]):
            chat += [{"role": "user", "content": observation}, {"role": "assistant", "content": f"[{guess}]"}]
            observation, _, done = game.step(f"[{guess}]")
            if done:
                break
        yield chat


def make_data(runner: Runner, task: Task) -> Keys:
    if task.game:
        return {"actor_rollout_ref.rollout.agent.environment.kwargs": task.game}
    if not task.gym:
        return {}
    folder = runner.work / task.name / f"data-{digest(task.gym, TRAINING_PROMPTS, HELD_OUT_PROMPTS)}"
    if not (folder / "done").exists():
        sizes = [f"--train={TRAINING_PROMPTS}", f"--test={HELD_OUT_PROMPTS}"]
        runner.call(folder, "data", "reasoning-gym", *task.gym, *sizes, f"--python={runner.python}", f"--out={folder}")
        (folder / "done").touch()
    return {"data.train_files": str(folder / "train.parquet"), "data.val_files": str(folder / "test.parquet")}


def make_model(runner: Runner, task: Task, data: Keys) -> Path:
    if task.sft is None:
        folder = runner.work / task.name / f"start-{digest(task.keys)}"
        if not (folder / "warm_start").exists():
            runner.call(folder, "train", runner.write_recipe(folder, task.keys | {"trainer.val_only": True}))
        return folder / "warm_start"

    steps = task.sft["trainer.total_training_steps"]
    source = random_games(task.game) if task.game else solved_questions(task.name, data["data.train_files"])
    chats = list(islice(source, steps * task.sft["data.train_batch_size"]))
    folder = runner.work / task.name / f"start-{digest(task.sft, chats)}"
    if not (folder / "model").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "chats.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
        keys = task.sft | {"data.train_files": str(folder / "chats.jsonl")}
        runner.call(folder, "sft", runner.write_recipe(folder, keys))
        (folder / f"global_step_{steps}/actor/huggingface").rename(folder / "model")
        shutil.rmtree(folder / f"global_step_{steps}")  # the optimizer's state, which is six times the model's size
    return folder / "model"


def prepare(runner: Runner, task: Task) -> Start:
    """Makes the task's data and its starting model, whose pass rate it checks."""
    data = make_data(runner, task)
    model = make_model(runner, task, data)
    keys = task.keys | data | {"actor_rollout_ref.model.path": str(model)}
    if task.sft is None:
        keys["data.train_files"] = str(model.parent / "nano_train.parquet")
        keys["data.val_files"] = str(model.parent / "nano_test.parquet")

    folder = model.parent / f"check-{digest(keys)}"
    if not (folder / "result.json").exists():
        recipe = runner.write_recipe(folder, keys)
        summary = json.loads(runner.call(folder, "eval", f"--set={recipe}", f"--out={folder}/responses.jsonl"))
        save(folder / "result.json", validation_scores(summary["metrics"]) | {"tokens": summary["response_length"]})
    start = load(folder / "result.json")
    runner.note(f"{task.name} starts at " + ", ".join(f"{name} {value:.1f}" for name, value in start.items()))
    if not LOWEST_START <= start["strict"] <= HIGHEST_START:
        raise RaceError(
            f"{task.name} starts at {start['strict']:.1f}%, outside {LOWEST_START}% to {HIGHEST_START}%; "
            f"change its SFT steps or its difficulty in the track. Its responses are in {folder}"
        )
    return Start(keys, {name: score for name, score in start.items() if name != "tokens"})
