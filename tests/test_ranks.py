"""Several processes give what one gives. tests/outside has the longer forms."""

import os
import subprocess

import pytest
import tiny_models
from ranked import SHORT, alive, lose_a_rank, ranks_of, train
from treepo import Server

# In every step, each rank waits in its reward while a file is there. So a kill cannot come too late.
REWARD = """
import os, time

def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    while os.path.exists("hold") and os.path.exists("run/global_step_1"):
        time.sleep(0.05)
    return len(solution_str) % 3
"""


def test_a_run_that_loses_a_rank_ends_as_on_one_at_any_count(treepo, tmp_path):
    (tmp_path / "reward.py").write_text(REWARD)
    command = [treepo, "train", *SHORT, f"custom_reward_function.path={tmp_path}/reward.py"]
    want = train(command, tmp_path / "one")
    folder = tmp_path / "many"
    folder.mkdir()
    (folder / "hold").touch()
    log = lose_a_rank([*command, "--ranks", "3"], folder, "saved run/global_step_1", 1)
    assert "rank 1 has died" in log
    (folder / "hold").unlink()
    assert train([*command, "--ranks=2"], folder) == want


def test_a_missing_library_is_named_with_its_cure(treepo, tmp_path):
    env = os.environ | {"TREEPO_MPICH": "/no/libmpi.so"}
    run = subprocess.run([treepo, "train", *SHORT, "--ranks=2"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert run.returncode == 1
    assert run.stderr.count("apt install libmpich12") == 1


@pytest.mark.parametrize("size, precision", [(2, "bf16"), (3, "bf16"), (2, "int8")])
def test_tensor_parallel_gives_one_devices_bits(tiny, size, precision):
    request = {"max_width": 4, "max_token_per_step": 8, "max_depth": 3, "seed": 5, "ignore_eos": True}

    def trees(server):
        before = server.rollout(["a" * 70, "b"], **request)
        server.push_weights(tiny_models.load(tiny[1]))
        server.sleep()
        server.wake_up()
        return before, server.rollout(["a" * 70, "b"], **request)

    with (
        Server(tiny[0], threads=1, precision=precision) as one,
        Server(tiny[0], tensor_parallel_size=size, precision=precision) as many,
    ):
        ranks = ranks_of(many.process)
        before, after = trees(one)
        assert before[0]["nodes"] != after[0]["nodes"]
        assert trees(many) == (before, after)
    assert len(ranks) == size
    assert many.process.returncode == 0
    assert not any(map(alive, ranks))
