"""Tree rollouts for TRL's GRPOTrainer."""

import itertools
import random
from typing import Any

from treepo.client import Client
from treepo.types import Tree, segments
from treepo.weights import parts


class TreeRollouts:
    """A `rollout_func`. It grows each group as one tree, after it has pushed the weights if they have changed.

    The fields are those of /v1/tree_rollout, and override the trainer's sampling settings. Reward functions get
    `finish_reason` and `node_ids`. Several processes share one server.
    """

    def __init__(self, client: Client, **fields: Any) -> None:
        self.client, self.fields = client, fields
        self._pushed: int | None = None  # the step whose weights the server has
        self._calls = 0  # since then

    def __call__(self, prompts: list[Any], trainer: Any) -> dict[str, list[Any]]:
        if trainer.args.mask_truncated_completions and self.fields.get("answer_detector") != "none":
            raise ValueError(
                "mask_truncated_completions would drop every trajectory that ends on its answer, which TRL takes for "
                'a truncated one; turn it off, or give TreeRollouts answer_detector="none"'
            )
        self._push(trainer)
        # The trainer has repeated each prompt. A group may be cut in two where there are several processes.
        size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
        groups: list[tuple[list[int], int]] = []
        for prompt, run in itertools.groupby(prompts):
            ids, count = _encode(prompt, trainer), len(list(run))
            groups += [(ids, min(size, count - first)) for first in range(0, count, size)]
        trees: list[Tree] = []
        for width, alike in itertools.groupby(groups, key=lambda group: group[1]):
            trees += self.client.rollout([ids for ids, _ in alike], **self._request(trainer, width))
        rows = [(tree["prompt_token_ids"], t) for tree in trees for t in tree["trajectories"]]
        return {
            "prompt_ids": [ids for ids, _ in rows],
            "completion_ids": [t["token_ids"] for _, t in rows],
            "logprobs": [t["logprobs"] for _, t in rows],
            "env_mask": [t["response_mask"] for _, t in rows],
            "finish_reason": [t["finish_reason"] for _, t in rows],
            "node_ids": [t["node_ids"] for _, t in rows],
        }

    def _push(self, trainer: Any) -> None:
        if self._pushed == trainer.state.global_step:
            return
        # Every process takes part in gathering a sharded tensor.
        for part in parts(trainer.model, dither=not trainer.args.bf16):
            if trainer.accelerator.is_main_process:
                self.client.push_part(part)
        trainer.accelerator.wait_for_everyone()
        self._pushed, self._calls = trainer.state.global_step, 0

    def _request(self, trainer: Any, width: int) -> dict[str, Any]:
        args, self._calls = trainer.args, self._calls + 1
        seed = random.Random(f"{args.seed} {self._pushed} {self._calls} {trainer.accelerator.process_index}")
        own = {name: getattr(args, name) for name in ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")}
        own |= {"seed": seed.getrandbits(53), "logprobs_mode": "tempered"}
        return own | segments(args.max_completion_length, self.fields) | {"max_width": width}


def _encode(prompt: Any, trainer: Any) -> list[int]:
    tokenizer = trainer.processing_class
    if isinstance(prompt, str):
        return list(tokenizer(text=prompt)["input_ids"])
    options = {"chat_template": trainer.chat_template, **trainer.chat_template_kwargs}
    return list(
        tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=True, **options)["input_ids"]
    )
