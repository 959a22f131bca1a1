"""The commands of docs/guides/own-task.md, as they stand there."""

import json
import os
import re
import subprocess

from conftest import ROOT


def test_the_score_rises(treepo, tmp_path):
    script = "".join(re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/guides/own-task.md").read_text(), re.M | re.S))
    env = os.environ | {"PATH": os.path.dirname(treepo) + os.pathsep + os.environ["PATH"]}
    out = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, env=env, text=True)
    before, adapted, merged = (json.loads(line)["accuracy"] for line in out.splitlines())
    print(before, adapted, merged)
    assert min(adapted, merged) > before + 0.3
