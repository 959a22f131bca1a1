"""A reward function in verl's manner. It needs: pip install math-verify"""

from typing import Any

from math_verify import parse, verify


def compute_score(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> dict[str, Any]:
    answer = parse(solution_str)
    right = verify(parse(f"\\boxed{{{ground_truth}}}"), answer)
    return {"score": float(right), "acc": right, "pred": answer[-1] if answer else ""}
