"""The nano recipe at every count, under each launcher, and through kills."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import ray
from ranked import SHORT, alive, checkpoint, lose_a_rank, ranks_of, train

ROLLOUT = "actor_rollout_ref.rollout."
# The recipe's own batches, filter and validation, for a few steps.
NANO = ["countdown-nano", "trainer={total_training_steps:4,save_freq:2,test_freq:4,default_local_dir:run}"]
RUNS = {
    "trees": [ROLLOUT + "infer_mode=tree"],
    "PPO": ["algorithm.adv_estimator=gae", "critic.ppo_max_token_len_per_gpu=2048"],
    "LoRA": ["actor_rollout_ref.model.lora_rank=8", "actor_rollout_ref.actor.use_kl_loss=true"],
    "one micro-batch": ["data.train_batch_size=2", "actor_rollout_ref.actor.ppo_mini_batch_size=2"],
    "tensor parallel": [ROLLOUT + "infer_mode=tree", ROLLOUT + "tensor_model_parallel_size=2"],
}


@pytest.fixture(scope="module")
def nano(treepo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    subprocess.run([treepo, "train", *NANO, "trainer.val_only=true", "nano.warmup_steps=600"], cwd=folder, check=True)
    model = f"actor_rollout_ref.model.path={folder}/run/warm_start"
    return [treepo, "train", *NANO, model, "trainer.val_before_train=false", "data.val_max_samples=32"]


@pytest.fixture(scope="module")
def short(treepo, tmp_path_factory):
    command = [treepo, "train", *SHORT]
    return command, train(command, tmp_path_factory.mktemp("one"))


@pytest.mark.parametrize("name", RUNS)
def test_every_count_ends_in_the_same_files(nano, tmp_path, name):
    command = nano + RUNS[name]
    want = train(command, tmp_path / "1")
    for count in "234":
        assert train([*command, "--ranks", count], tmp_path / count) == want
    (tmp_path / "3/run/global_step_4").rename(tmp_path / "removed")
    assert train([*command, "--ranks", "2"], tmp_path / "3") == want


def test_torchrun(short, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=3", "--no-python"]
    run = subprocess.run(torchrun + short[0], cwd=tmp_path, stderr=subprocess.PIPE, text=True, check=True)
    assert "3 ranks share the run" in run.stderr
    assert checkpoint(tmp_path) == short[1]


def test_mpiexec(short, tmp_path):
    mpiexec = Path(os.environ["TREEPO_MPICH"]).parents[1] / "bin/mpiexec"
    run = subprocess.run([mpiexec, "-n", "2", *short[0]], cwd=tmp_path, stderr=subprocess.PIPE, text=True, check=True)
    assert "2 ranks share the run" in run.stderr
    assert checkpoint(tmp_path) == short[1]


def test_ray(short, tmp_path):
    command, want = short

    @ray.remote
    def rank(number):
        env = os.environ | {"RANK": str(number), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
        return subprocess.run(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True, check=True).stderr

    with ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=1 << 27):
        assert "2 ranks share the run" in ray.get([rank.remote(0), rank.remote(1)])[0]
    assert checkpoint(tmp_path) == want


def test_twenty_kills_lose_nothing(treepo, tmp_path):
    command, dice = [treepo, "train", *SHORT, "trainer.total_training_steps=400"], random.Random(1)
    command.append("trainer.max_actor_ckpt_to_keep=2")
    want, folder = train(command, tmp_path / "one"), tmp_path / "killed"
    for _ in range(20):
        count = dice.randint(2, 4)
        rank, line = dice.randrange(count), dice.choice(["step ", "saved ", "ranks share"])
        ranks = [*command, f"--ranks={count}"]
        log = lose_a_rank(ranks, folder, line, rank, wait=lambda: time.sleep(dice.random() / 5))
        assert f"rank {rank} has" in log
    assert train([*command, "--ranks=2"], folder) == want


@pytest.mark.parametrize("rank", [0, 2])
def test_a_frozen_rank_is_named_and_ended(treepo, tmp_path, rank):
    command = [treepo, "train", *SHORT, "trainer.total_training_steps=9999", "actor_rollout_ref.nccl_timeout=5"]
    log = lose_a_rank([*command, "--ranks=3"], tmp_path, "step 1/", rank, signal.SIGSTOP)
    assert f"lost a rank: rank {rank} has" in log


def test_a_rank_that_hangs_in_its_reward_is_named(treepo, tmp_path):
    (tmp_path / "reward.py").write_text(
        "import os, time\n"
        "def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    time.sleep(3600 * (os.environ['TREEPO_RANK'] == '1'))\n"
        "    return 0\n"
    )
    keys = ["custom_reward_function.path=reward.py", "actor_rollout_ref.nccl_timeout=5", "--ranks=2"]
    run = subprocess.run([treepo, "train", *SHORT, *keys], cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 1
    assert "rank 1 has kept rank 0 waiting for 5s" in run.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_its_supervisor(treepo, tmp_path, how):
    command = [treepo, "train", *SHORT, "trainer.total_training_steps=9999", "trainer.save_freq=-1", "--ranks=2"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
        assert any("step 1/" in line for line in run.stderr)
        ranks = ranks_of(run)
        run.send_signal(how)
        log = run.stderr.read()
    while any(map(alive, ranks)):  # each has closed its log, and is on its way out
        time.sleep(0.01)
    assert ("the same command resumes" in log) == (how == signal.SIGINT)
