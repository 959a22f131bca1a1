"""Fixtures for the tests that run the binary."""

import contextlib
import os
import pathlib
import re
import subprocess
import tempfile
import time

import pytest
from huggingface_hub import snapshot_download

ROOT = pathlib.Path(__file__).parent.parent
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def treepo(tmp_path_factory):
    binary = tmp_path_factory.mktemp("bin") / "treepo"
    subprocess.run(["go", "build", "-o", binary, "./cmd/treepo"], cwd=ROOT, check=True)
    os.environ["TREEPO_BIN"] = str(binary)  # for the Python package
    return str(binary)


@pytest.fixture(scope="session")
def tiny(treepo, tmp_path_factory):
    """Two models of one shape, with a tokenizer that transformers loads."""
    import tiny_models

    return [tiny_models.write_with_chat(tmp_path_factory.mktemp("tiny"), seed) for seed in (0, 1)]


@pytest.fixture(scope="session")
def smol():
    return snapshot_download(SMOL, allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"])


@pytest.fixture(scope="session")
def serve(treepo):
    @contextlib.contextmanager
    def start(model, *flags, env=None):
        with tempfile.NamedTemporaryFile("r") as log, open(log.name, "w") as sink:
            command = [treepo, "serve", "--model", str(model), "--port", "0", *flags]
            process = subprocess.Popen(command, stderr=sink, env=env)
            try:
                printed = ""
                while not (address := re.search(r" at (http://\S+)\n", printed)):
                    assert process.poll() is None, printed + log.read()
                    time.sleep(0.02)
                    printed += log.read()
                yield address[1]
            finally:
                process.kill()
                process.wait()

    return start


@pytest.fixture(scope="session")
def smol_url(serve, smol):
    with serve(smol, "--served-model-name", SMOL) as url:
        yield url
