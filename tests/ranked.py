"""Runs of the nano recipe on several processes, which talk by MPICH."""

import contextlib
import hashlib
import os
import re
import signal
import subprocess
from pathlib import Path

SHORT = [
    "countdown-nano",
    "nano.warmup_steps=5",
    "algorithm.filter_groups.enable=false",
    "data={train_batch_size:6,max_response_length:16}",
    "actor_rollout_ref.actor={ppo_mini_batch_size:3,ppo_max_token_len_per_gpu:100,entropy_coeff:0.01}",
    "actor_rollout_ref.rollout={n:4,infer_mode:tree,tree_max_token_per_step:4,tree_max_depth:4}",
    "trainer={total_training_steps:3,save_freq:1,val_before_train:false,test_freq:-1,default_local_dir:run}",
]


def train(command, folder):
    """Returns a digest of each file of the last checkpoint."""
    folder.mkdir(exist_ok=True)
    subprocess.run(command, cwd=folder, check=True)
    return checkpoint(folder)


def checkpoint(folder):
    last = max(folder.glob("run/global_step_*"), key=lambda path: int(path.name.split("_")[-1]))
    files = {path.relative_to(folder): path for path in last.rglob("*") if path.is_file()}
    assert len(files) > 5
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}


def children(pid):
    found = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # the thread has ended
            found += map(int, (task / "children").read_text().split())
    return found


def ranks_of(supervisor):
    """Returns each rank's process, in their order."""

    def rank(pid):
        return int(re.search(rb"\0TREEPO_RANK=(\d+)", Path(f"/proc/{pid}/environ").read_bytes())[1])

    return sorted(children(supervisor.pid), key=rank)


def alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    return False


def lose_a_rank(command, folder, line, rank, how=signal.SIGKILL, wait=lambda: None):
    """Signals a rank after a line of the log, and returns the rest of that."""
    folder.mkdir(exist_ok=True)
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as run:
        assert any(line in text for text in run.stderr)
        ranks = ranks_of(run)
        wait()
        os.kill(ranks[rank], how)
        log = run.stderr.read()
    assert run.returncode == 1, log
    assert not any(map(alive, ranks))
    return log
