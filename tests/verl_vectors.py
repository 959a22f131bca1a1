"""Writes two files of trainer/objective/testdata from verl's own GSPO, CISPO and rollout correction.

    pip install --no-deps --target /tmp/verl verl==0.9.1 && python tests/verl_vectors.py /tmp/verl

Importing verl needs Ray and much else, so this runs just the functions that it wants from verl's files.
"""

import ast
import itertools
import json
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

OUT = Path(__file__).parent.parent / "trainer/objective/testdata"


def functions(path, scope):
    definitions = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.FunctionDef)]
    for node in definitions:
        if node.name.startswith(("masked_", "agg_loss", "compute_policy_loss_", "compute_rollout_", "_parse_")):
            node.decorator_list = []
            exec("from __future__ import annotations\n" + ast.unparse(node), scope)
    return SimpleNamespace(**scope)


def case(verl, mode, agg, drift):
    def draw(scale):
        return (scale * torch.randn(6, 5, dtype=torch.float64) * 256).round() / 256

    old, advantages, mask = -draw(1).abs(), draw(1), torch.rand(6, 5) < 0.8
    mask[0] = False
    logp = (old + draw(drift)).requires_grad_()
    config = SimpleNamespace(clip_ratio_low=0.1, clip_ratio_high=0.15, global_batch_info={})
    loss, metrics = getattr(verl, "compute_policy_loss_" + mode)(old, logp, advantages, mask, agg, config)
    loss.backward()
    given = {"logp": logp, "old_logp": old, "advantages": advantages, "mask": mask.int()}
    settings = {"mode": mode, "agg": agg, "clip_low": 0.1, "clip_high": 0.15}
    return {
        "name": f"{mode}_{agg}_{drift}",
        "input": settings | {name: value.tolist() for name, value in given.items()},
        "want": {"metrics": metrics | {"actor/pg_loss": loss.item()}, "grad_logp": logp.grad.tolist()},
    }


def correction_case(verl, level, bounds, normalize, rules, thresholds):
    ratios = (torch.randn(16, 5, dtype=torch.float64) * 128).round() / 256
    mask = (torch.rand(16, 5) < 0.8).double()
    mask[0] = 0
    weights, _ = verl.compute_rollout_correction_weights(ratios, mask, level, bounds, normalize)
    kept, _ = verl.compute_rollout_rejection_mask(ratios, mask, rules, thresholds)
    assert 0 < kept.sum() < mask.sum()
    given = {"level": level, "bounds": bounds, "normalize": normalize, "rules": rules, "thresholds": thresholds}
    return {
        "name": f"{level}_{bounds}_{normalize}_{rules}",
        "input": given | {"ratios": ratios.tolist(), "mask": mask.int().tolist()},
        "want": {"weights": weights.tolist(), "kept": kept.int().tolist()},
    }


def correction_cases(root, helpers):
    rules = {"token_k1": "0.7_1.2", "token_k2": "0.1", "token_k3": "0.1", "seq_sum_k1": "2", "seq_sum_k2": "0.4"}
    rules |= {"seq_sum_k3": "0.4", "seq_mean_k1": "0.9_1.3", "seq_mean_k2": "0.1", "seq_mean_k3": "0.1"}
    rules |= {"seq_max_k2": "0.3", "seq_max_k3": "0.3", "token_k1, seq_max_k2": "1.5,0.4"}
    scope = {"torch": torch, "math": math, "verl_F": helpers, "SAFETY_BOUND": 20.0}
    scope |= {"SUPPORTED_ROLLOUT_RS_OPTIONS": rules, "TOKEN_LEVEL_ROLLOUT_RS_OPTIONS": []}
    scope |= {"compute_is_metrics": lambda **_: {}, "compute_rs_metrics": lambda **_: {}}
    verl = functions(root / "trainer/ppo/rollout_corr_helper.py", scope)
    kinds = itertools.cycle(itertools.product(["token", "sequence"], ["1.5", "0.6_1.5"], [False, True]))
    return [correction_case(verl, *kind, *rule) for kind, rule in zip(kinds, rules.items(), strict=False)]


def write(name, cases):
    lines = ",\n".join(map(json.dumps, cases))
    about = "The output of verl 0.9.1, by tests/verl_vectors.py."
    (OUT / name).write_text(f'{{"about": "{about}", "cases": [\n{lines}\n]}}\n')


def main():
    torch.manual_seed(0)
    root = Path(sys.argv[1]) / "verl"
    helpers = functions(root / "utils/torch_functional.py", {"torch": torch})
    scope = {"torch": torch, "verl_F": helpers, "ActorConfig": SimpleNamespace}
    verl = functions(root / "trainer/ppo/core_algos.py", scope)
    kinds = itertools.product(["gspo", "cispo"], ["token-mean", "seq-mean-token-mean"], [0, 0.3, 25])
    write("loss_surrogate.json", [case(verl, *kind) for kind in kinds])
    write("rollout_correction.json", correction_cases(root, helpers))


if __name__ == "__main__":
    main()
