"""The math reward against math-verify, and that package as a reward of the user's own."""

import json
import subprocess
import sys

import pandas as pd
from conftest import ROOT

sys.path.append(str(ROOT / "bench"))
import compare_math

TRUTHS = ["17", "-250", "12000", r"\frac{3}{8}", r"\frac{7}{3}", r"2\sqrt{5}", r"3\pi", r"45^\circ"]
TRUTHS += ["2x + 1", "(2, -1)", "[0, 4)", "1 + 2i"]


def test_math_agrees_with_math_verify(treepo):
    cases = compare_math.pairs(TRUTHS)
    ours = compare_math.ours(treepo, cases)
    assert 30 < sum(ours) < len(cases) - 30
    assert dict(zip(cases, ours, strict=True)) == dict(zip(cases, compare_math.theirs(cases), strict=True))


def test_a_reward_built_on_math_verify(treepo, tmp_path):
    responses = [r"So $\boxed{0.5}$.", r"\boxed{2}", "I do not know."]
    pd.DataFrame({"data_source": "mine", "ground_truth": "1/2", "response": responses}).to_csv(tmp_path / "rows.csv")
    keys = [f"custom_reward_function.path={ROOT}/examples/rewards/with_math_verify.py"]
    keys += [f"custom_reward_function.python={sys.executable}"]
    out = subprocess.run([treepo, "reward", "score", tmp_path / "rows.csv", *keys], capture_output=True, check=True)
    assert [json.loads(line)["score"] for line in out.stdout.splitlines()] == [1, 0, 0]
