"""Writes trainer/objective/testdata/loss_surrogate.json from verl's own GSPO and CISPO.

    pip install --no-deps --target /tmp/verl verl==0.9.1 && python tests/verl_vectors.py /tmp/verl

Importing verl needs Ray and much else, so this runs just the functions that it wants from verl's files.
"""

import ast
import itertools
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

OUT = Path(__file__).parent.parent / "trainer/objective/testdata/loss_surrogate.json"


def functions(path, scope):
    definitions = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.FunctionDef)]
    for node in definitions:
        if node.name.startswith(("masked_", "agg_loss", "compute_policy_loss_")):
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


def main():
    torch.manual_seed(0)
    root = Path(sys.argv[1]) / "verl"
    helpers = functions(root / "utils/torch_functional.py", {"torch": torch})
    scope = {"torch": torch, "verl_F": helpers, "ActorConfig": SimpleNamespace}
    verl = functions(root / "trainer/ppo/core_algos.py", scope)
    kinds = itertools.product(["gspo", "cispo"], ["token-mean", "seq-mean-token-mean"], [0, 0.3, 25])
    cases = ",\n".join(json.dumps(case(verl, *kind)) for kind in kinds)
    OUT.write_text(f'{{"about": "The output of verl 0.9.1, by tests/verl_vectors.py.", "cases": [\n{cases}\n]}}\n')


if __name__ == "__main__":
    main()
