"""Turns trees into a batch of tensors, and computes TreePO's advantage for such a batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from treepo.types import Tree

if TYPE_CHECKING:
    import torch


def to_batch(
    trees: Sequence[Tree], pad_token_id: int, prompt_length: int | None = None, response_length: int | None = None
) -> dict[str, torch.Tensor]:
    """Returns a row for each trajectory, in verl's layout: prompts padded on the left, and responses on the right.

    `paths` has each row's tree and then its nodes, padded with -1. `rm_scores` and `advantages` are there if the
    server was asked for them. A length that is not given is that of the longest row; nothing is truncated.
    """
    import torch

    if any("partial" in tree for tree in trees):
        raise ValueError("a tree has paused, and has no trajectories yet; resume it until it is whole")
    rows = [(i, tree, j, t) for i, tree in enumerate(trees) for j, t in enumerate(tree["trajectories"])]
    if not rows:
        raise ValueError("there are no trees; give at least one")

    def pad(lists: Sequence[Sequence[Any]], value: float, dtype: Any, length: int | None, left: bool = False) -> Any:
        longest = max(map(len, lists))
        if length is not None and longest > length:
            what = "prompt" if left else "response"
            raise ValueError(f"a {what} has {longest} tokens, over {what}_length={length}; raise that")
        fills = ([value] * ((length or longest) - len(items)) for items in lists)
        padded = [[*fill, *items] if left else [*items, *fill] for items, fill in zip(lists, fills, strict=True)]
        return torch.tensor(padded, dtype=dtype)

    def right(lists: Sequence[Sequence[Any]], dtype: Any = torch.int64, value: float = 0) -> Any:
        return pad(lists, value, dtype, response_length)

    prompts, responses = [tree["prompt_token_ids"] for _, tree, _, _ in rows], [t["token_ids"] for *_, t in rows]
    real_prompts = pad([[1] * len(ids) for ids in prompts], 0, torch.int64, prompt_length, left=True)
    attention_mask = torch.cat([real_prompts, right([[1] * len(ids) for ids in responses])], dim=1)
    batch = {
        "prompts": pad(prompts, pad_token_id, torch.int64, prompt_length, left=True),
        "responses": right(responses, value=pad_token_id),
        "response_mask": right([t["response_mask"] for *_, t in rows]),
        "rollout_log_probs": right([t["logprobs"] for *_, t in rows], torch.float32),
        "attention_mask": attention_mask,
        "position_ids": (attention_mask.cumsum(dim=1) - 1).clamp(min=0),
        "paths": pad([[i, *t["node_ids"]] for i, _, _, t in rows], -1, torch.int64, None),
    }
    batch["input_ids"] = torch.cat([batch["prompts"], batch["responses"]], dim=1)
    if all("rewards" in tree for tree in trees):
        scores = [[0] * (len(t["token_ids"]) - 1) + [tree["rewards"][j]["score"]] for _, tree, j, t in rows]
        batch["rm_scores"] = right(scores, torch.float32)
    if all("advantages" in tree for tree in trees):
        batch["advantages"] = right([tree["advantages"][j] for _, tree, j, _ in rows], torch.float32)
    return batch


def tree_advantages(
    rewards: torch.Tensor,
    response_mask: torch.Tensor,
    paths: torch.Tensor | Sequence[Sequence[Hashable]],
    adv_weight_strategy: str = "average",
    subtree_std_ds: bool = False,
    tree_subgroup_opt: int | None = None,
) -> torch.Tensor:
    """Returns TreePO's advantage for each token, given each row's reward, and its tree followed by its nodes.

    Each node on a row's path has a sub-group: the rows that pass through it. The advantage is the row's reward minus
    each sub-group's mean, averaged along the path, and then whitened over the batch's sampled tokens.
    """
    import torch

    if adv_weight_strategy not in ("average", "group_size"):
        raise ValueError(f"adv_weight_strategy is {adv_weight_strategy!r}; use average or group_size")
    listed = paths.tolist() if isinstance(paths, torch.Tensor) else paths
    keys = [[(path[0], i, node) for i, node in enumerate(path) if node != -1][:tree_subgroup_opt] for path in listed]
    groups, scores = defaultdict(list), rewards.tolist()
    for row, score in zip(keys, scores, strict=True):
        for key in row:
            groups[key].append(score)

    def gap(row: Sequence[Any], score: float) -> float:
        whole, *below = (groups[key] for key in row)
        if len(whole) == 1:  # verl gives a group of one the baseline 0
            return score
        used = [whole, *(g for g in below if len(g) > 1 and not (subtree_std_ds and min(g) == max(g)))]
        weights = [len(g) if adv_weight_strategy == "group_size" else 1 for g in used]
        gaps = [sum(score - other for other in g) / len(g) for g in used]
        return float(sum(w * x for w, x in zip(weights, gaps, strict=True)) / sum(weights))

    sampled = response_mask.bool()
    each = torch.tensor(list(map(gap, keys, scores)), dtype=torch.float64, device=sampled.device)
    values = each[:, None].expand_as(sampled)
    if sampled.sum() < 2:
        return torch.zeros_like(values, dtype=torch.float32)
    return ((values - values[sampled].mean()) / (values[sampled].var() + 1e-8).sqrt() * sampled).float()
