"""vLLM's and TRL's own trainers send weights over NCCL, to a server on the stand-in GPU. See vllm_cpu.py."""

import contextlib
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import requests
from conftest import ROOT

STANDIN = [ROOT / "tests/standin/with.sh", ROOT / ".cache/standin"]
SMALL = ["--device=cuda", "--kv-cache-memory=8MiB", "--max-num-seqs=8", "--prefill-chunk=8"]
# Not a multiple of 16, and smaller than the largest tensors.
PACKED = {"packed_buffer_size_bytes": 9001}


def vllm_path(version):
    """Returns a folder with the Python files of vLLM's wheel, and none of its dependencies."""
    folder = ROOT / f".cache/vllm-source/{version}"
    if not (folder / "ready").exists():
        download = ["download", "-q", "--no-deps", "--only-binary=:all:", "-d", folder, f"vllm=={version}"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        (wheel,) = folder.glob("*.whl")
        with zipfile.ZipFile(wheel) as files:
            files.extractall(folder, [name for name in files.namelist() if name.endswith((".py", "METADATA"))])
        wheel.unlink()
        (folder / "ready").touch()
    return folder


def run_sender(version, *arguments, prefix=STANDIN):
    environment = os.environ | {"PYTHONPATH": str(vllm_path(version)), "VLLM_HOST_IP": "127.0.0.1"}
    command = [*prefix, sys.executable, Path(__file__).with_name("vllm_cpu.py"), *arguments]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True, timeout=900).stdout


@pytest.fixture(scope="module")
def serve_on_standin(serve):
    subprocess.run(["make", "-s", "-o", ".cache/venv/ready", "standin"], cwd=ROOT, check=True)
    listing = subprocess.run([*STANDIN, "env", "-0"], check=True, capture_output=True, text=True).stdout
    environment = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)

    @contextlib.contextmanager
    def start(model, *flags):
        with serve(model, *SMALL, *flags, env=environment) as url:
            yield url

    return start


def logprobs(url):
    request = {"prompt": [1, 2, 3], "max_tokens": 3, "seed": 1, "logprobs": 0}
    return requests.post(f"{url}/v1/completions", json=request).json()["choices"][0]["logprobs"]["token_logprobs"]


def assert_serves(url, folder, version):
    """The same weights, pushed over HTTP, must give the same bits."""
    assert requests.get(f"{url}/server_info").json()["weight_version"] == version
    over_nccl = logprobs(url)
    requests.post(f"{url}/v1/weights", (folder / "model.safetensors").read_bytes()).raise_for_status()
    assert logprobs(url) == over_nccl


@pytest.mark.parametrize(
    ("version", "options", "flags"),
    [
        ("0.36.0", PACKED | {"use_load_plan": True}, []),
        ("0.36.0", {"packed": False}, []),
        ("0.35.0", PACKED | {"dtype": "float32"}, []),
        ("0.34.0", PACKED, ["--trainer-vllm-version=0.34.0"]),
        ("0.33.0", {}, []),  # the model fits one broadcast, so the layouts agree
    ],
)
def test_vllms_trainer_sends_two_updates(serve_on_standin, tiny, tmp_path, version, options, flags):
    with serve_on_standin(tiny[0], *flags) as url:
        before = logprobs(url)
        run_sender(version, "vllm", url, tiny[1], tmp_path, json.dumps(options))
        assert logprobs(url) != before
        assert_serves(url, tmp_path, 2)


def test_trls_grpo_trainer_in_server_mode(serve_on_standin, tiny, tmp_path):
    with serve_on_standin(tiny[0], "--logprobs-mode=processed") as url:
        before = logprobs(url)
        run_sender("0.35.0", "trl", url, tiny[0], tmp_path)
        assert logprobs(url) != before
        assert_serves(url, tmp_path, 4)
    steps = json.loads((tmp_path / "log.json").read_text())[:3]
    assert max(step["sampling/sampling_logp_difference/max"] for step in steps) < 0.1


@pytest.mark.parametrize(("version", "layout"), [("0.36.0", "aligned"), ("0.35.0", "aligned"), ("0.34.0", "whole")])
def test_the_figures_of_the_go_test_are_vllms(version, layout):
    figures = ROOT / f"internal/train/transfer/testdata/cuts_{layout}.jsonl"
    assert run_sender(version, "cuts", prefix=[]) == figures.read_text()
