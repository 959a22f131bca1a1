"""verl's own default config, and launch scripts, under `treepo train --dry-run`.

VERL_LAUNCHES may name a JSON list of more launches: objects with a name and args.
"""

import json
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

BASE = ["data.train_files=a.parquet", "actor_rollout_ref.model.path=m"]
LAUNCHES = json.loads(Path(os.environ["VERL_LAUNCHES"]).read_text()) if "VERL_LAUNCHES" in os.environ else []
LAUNCHES.append({"name": "grpo", "args": [*BASE, "algorithm.adv_estimator=grpo", "reward.reward_manager.name=naive"]})


def refusal(treepo, *args):
    result = subprocess.run([treepo, "train", "--dry-run", *args], capture_output=True, text=True)
    return result.stderr if result.returncode else ""


def leaves(tree, path=""):
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{path}{key}.")
        else:
            yield path + key, value


@pytest.mark.parametrize("version", ["0.6.1", "0.9.1"])
def test_every_default_is_accepted(treepo, tmp_path, version):
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", f"verl=={version}"]
    subprocess.run(download, cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        files = [Path(wheel.extract(name, tmp_path)) for name in wheel.namelist() if "/config/_generated_ppo" in name]
    assert files
    for file in files:
        assert refusal(treepo, file, *BASE) == ""
        # A reference needs the rest of the file, and ??? has no value.
        plain = [(k, v) for k, v in leaves(yaml.safe_load(file.read_text())) if "${" not in str(v) and v != "???"]
        assert len(plain) > 300
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            refusals = pool.map(lambda leaf: refusal(treepo, f"{leaf[0]}={json.dumps(leaf[1])}", *BASE), plain)
        assert [text for text in refusals if text] == []


@pytest.mark.parametrize("launch", LAUNCHES, ids=lambda one: one["name"])
def test_a_launch_is_accepted(treepo, launch):
    assert refusal(treepo, *launch["args"]) == ""
