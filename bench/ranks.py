"""Times a step of arithmetic-smollm2 on one rank and on two, each of one thread.

Usage: ranks.py TREEPO [ROUNDS [KEY=VALUE ...]]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PHASES = ["step", "gen", "reward", "update_actor"]


def measure(treepo: str, work: Path, ranks: int, keys: list[str]) -> dict[str, float]:
    """Returns the mean seconds of each phase after the first step, and the largest rank's peak memory."""
    settings = "trainer={threads:1,total_training_steps:3,val_before_train:false,save_checkpoints:false}"
    folder = tempfile.mkdtemp(dir=work)
    command = [treepo, "train", "arithmetic-smollm2", settings, f"trainer.default_local_dir={folder}", *keys]
    with tempfile.TemporaryFile("w+") as log:
        run = subprocess.Popen([*command, f"--ranks={ranks}"], cwd=work, stderr=log)
        _, status, usage = os.wait4(run.pid, 0)
        log.seek(0)
        if status:
            sys.exit(log.read())
    steps = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()][1:]
    figures = {phase: statistics.mean(step[f"timing_s/{phase}"] for step in steps) for phase in PHASES}
    return figures | {"GiB": usage.ru_maxrss / 2**20}


def main(treepo: str, rounds: str = "3", *keys: str) -> None:
    treepo, ratios = os.path.abspath(treepo), []
    with tempfile.TemporaryDirectory() as work:
        subprocess.run([treepo, "data", "arithmetic", "--out", "data/arithmetic"], cwd=work, check=True)
        for _ in range(int(rounds)):
            both = {ranks: measure(treepo, Path(work), ranks, list(keys)) for ranks in (1, 2)}
            for ranks, figures in both.items():
                print(f"ranks {ranks}:", *(f"{name} {value:.2f}" for name, value in figures.items()), flush=True)
            ratios.append(both[1]["step"] / both[2]["step"])
    print(f"two ranks are {statistics.median(ratios):.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
