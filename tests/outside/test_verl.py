"""verl's own trainer, unpatched, with treepo as its rollout. verl_cpu.py stands in for the GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from conftest import ROOT

REWARD = """
def compute_score(solution_str, **_):
    return sum(letter.isascii() for letter in solution_str) / 12
"""
TREES = [
    "algorithm.adv_estimator=tree_reinforce_plus_plus_baseline",
    "+actor_rollout_ref.rollout.agent.agent_loop_manager_class=treepo.verl.trees.TreeManager",
    "+actor_rollout_ref.rollout.custom.tree={max_depth:3,answer_detector:none}",
]


@pytest.fixture(scope="module")
def python():
    uv, folder = Path(sys.executable).with_name("uv"), ROOT / ".cache/verl"
    subprocess.run([uv, "venv", "-q", "--allow-existing", "--python", sys.executable, folder], check=True)
    packages = ["-e", f"{ROOT}/python[verl]", "torch==2.16.0"]
    subprocess.run([uv, "pip", "install", "-q", "--python", folder / "bin/python", *packages], check=True)
    return folder / "bin/python"


@pytest.mark.parametrize("mode", ["trees", "plain"])
def test_verl_trains(python, tiny, tmp_path, mode):
    row = {"data_source": "letters", "reward_model": {"ground_truth": ""}}
    rows = [row | {"prompt": [{"role": "user", "content": str(i)}], "extra_info": {"index": i}} for i in range(32)]
    pandas.DataFrame(rows).to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "reward.py").write_text(REWARD)
    sections = {
        "data": "train_files=rows.parquet val_files=rows.parquet train_batch_size=4 max_prompt_length=32 "
        "max_response_length=12 dataloader_num_workers=0 val_max_samples=2",
        "actor_rollout_ref.model": f"path={tiny[0]} use_remove_padding=false +override_config.attn_implementation=sdpa",
        "actor_rollout_ref.actor": "strategy=fsdp2 ppo_mini_batch_size=4 ppo_micro_batch_size_per_gpu=32 optim.lr=3e-3 "
        "use_torch_compile=false fsdp_config.use_torch_compile=false",
        "actor_rollout_ref.rollout": "name=treepo n=8 tensor_model_parallel_size=1 calculate_log_probs=true "
        "log_prob_micro_batch_size_per_gpu=32 agent.num_workers=1 +custom.server={device:cpu,threads:1}",
        "reward": "custom_reward_function.path=reward.py num_workers=1",
        "trainer": "n_gpus_per_node=1 total_training_steps=8 logger=[file] save_freq=-1 test_freq=-1",
        "transfer_queue": "backend.SimpleStorage.num_data_storage_units=1",
        "ray_kwargs.ray_init": "num_cpus=16 +num_gpus=1 +include_dashboard=false",
    }
    keys = [f"{'+' * key.count('+')}{s}.{key.lstrip('+')}" for s, own in sections.items() for key in own.split()]
    keys += TREES if mode == "trees" else ["algorithm.adv_estimator=grpo"]
    env = {"PYTHONPATH": str(Path(__file__).parent), "VERL_USE_EXTERNAL_MODULES": "verl_cpu", "VERL_PLATFORM": "cpu"}
    env |= {"VERL_ENGINE_DEVICE": "cuda", "VERL_FILE_LOGGER_PATH": str(tmp_path / "log.jsonl")}
    command = [python, "-m", "verl.trainer.main_ppo", *keys]
    subprocess.run(command, cwd=tmp_path, env=os.environ | env, check=True, timeout=900)

    steps = [row["data"] for row in map(json.loads, (tmp_path / "log.jsonl").open()) if row["step"] > 0]
    scores, gaps = ([s[name] for s in steps] for name in ("critic/score/mean", "training/rollout_probs_diff_max"))
    print(scores, gaps)
    assert len(steps) == 8 and scores[-1] > scores[0] + 0.1
    assert max(gaps) < 0.02
