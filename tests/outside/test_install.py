"""The binary and the package, installed outside the checkout, each grow a tree."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT

ROLLOUT = """
import sys, treepo
with treepo.Server(sys.argv[1]) as server:
    print(len(server.rollout("a", max_width=3, max_token_per_step=4)[0]["trajectories"]), treepo.__file__)
"""


@pytest.mark.parametrize("source", ["archive", "git"])
def test_installed(tiny, tmp_path, source):
    def run(*command, cwd=tmp_path):
        return subprocess.check_output(command, cwd=cwd, env=env, text=True)

    env = {name: value for name, value in os.environ.items() if name not in ("TREEPO_BIN", "PYTHONPATH")}
    env |= {"PATH": f"{tmp_path}/treepo:{env['PATH']}", "GOBIN": f"{tmp_path}/treepo", "CGO_ENABLED": "0"}
    if source == "archive":
        run("deploy/dist.sh", tmp_path, "/".join(run("go", "env", "GOOS", "GOARCH").split()), cwd=ROOT)
        run("mkdir", "treepo")
        run("tar", "-xzf", *tmp_path.glob("*.tar.gz"), "--strip-components=1", "-C", "treepo")
        package = tmp_path / "treepo/python"
    else:
        run("git", "clone", "-q", f"file://{ROOT}", "clone")
        run("go", "install", "-trimpath", "./cmd/treepo", cwd=tmp_path / "clone")
        package = f"git+file://{ROOT}#subdirectory=python"
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "-q", package)
    assert "saved" in run("treepo", "rollout", "--model", tiny[0], "--max-token-per-step", "4", "a")
    assert run(tmp_path / "venv/bin/python", "-c", ROLLOUT, tiny[0], cwd="/").startswith(f"3 {tmp_path}/venv")
