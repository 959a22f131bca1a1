"""Grows each of verl's groups as one tree. Name `TreeManager` in rollout.agent.agent_loop_manager_class."""

import asyncio
import random
import time
from dataclasses import dataclass
from typing import Any

import ray
import transfer_queue
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput, register
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopManagerTQ, AgentLoopWorkerTQ
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from treepo.verl import ESTIMATOR

AGENT = "treepo_tree"


@dataclass
class Group:
    """What the loops of one prompt share. The first to run asks for the tree."""

    width: int
    tree: "asyncio.Future[Any] | None" = None


class TreeLoop(AgentLoopBase):  # type: ignore[misc]
    """Gives one trajectory of its group's tree."""

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> Any:
        params, start = dict(sampling_params), time.perf_counter()
        group = params.pop("group")
        group.tree = group.tree or asyncio.ensure_future(self._grow(params | {"max_width": group.width}, row))
        prompt_ids, extra = await group.tree
        trajectory = extra["trajectories"][row["session_id"]]
        return AgentLoopOutput(
            prompt_ids=prompt_ids,
            response_ids=trajectory["token_ids"],
            response_mask=trajectory["response_mask"],
            response_logprobs=trajectory["logprobs"] if params.get("logprobs") else None,
            multi_modal_data={},
            num_turns=2,
            metrics={"generate_sequences": time.perf_counter() - start},
            extra_fields={name: value for name, value in extra.items() if name != "trajectories"}
            | {"node_ids": trajectory["node_ids"], "turn_scores": [], "tool_rewards": []},
        )

    async def _grow(self, params: dict[str, Any], row: dict[str, Any]) -> tuple[list[int], dict[str, Any]]:
        prompt_ids = await self.ct_build_initial_tokens(list(row["raw_prompt"]))
        params["seed"] = random.Random(f"{self.rollout_config.seed} {row['global_steps']} {row['index']}").getrandbits(
            53
        )
        output = await self.server_manager.generate(
            row["uid"], prompt_ids=prompt_ids, sampling_params=params, tree=True
        )
        return prompt_ids, output.extra_fields


class TreeWorker(AgentLoopWorkerTQ.__ray_actor_class__):  # type: ignore[misc]
    # Ray copies an inherited __init__ together with its class, and the super() in that copy then fails.
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    async def _run_prompt(
        self, prompt: dict[str, Any], sampling_params: Any, trajectory: Any, trace: bool = False
    ) -> None:
        if not trajectory["validate"] and prompt["agent_name"] == "single_turn_agent":  # validation is never by trees
            group = Group(int(prompt.get("__rollout_n__", self.config.actor_rollout_ref.rollout.n)))
            prompt, sampling_params = prompt | {"agent_name": AGENT}, sampling_params | {"group": group}
        await super()._run_prompt(prompt, sampling_params, trajectory, trace)

    async def _agent_loop_postprocess(self, output: Any, validate: bool, **row: Any) -> None:
        await super()._agent_loop_postprocess(output, validate, **row)
        if not validate and self.config.algorithm.adv_estimator == ESTIMATOR and not isinstance(output, list):
            path = "/".join(map(str, [row["uid"], *output.extra_fields.get("node_ids", [])]))
            fields = list_of_dict_to_tensordict([{"uid": path}])
            await transfer_queue.async_kv_batch_put([f"{row['uid']}_{row['session_id']}_0"], "train", fields=fields)


class TreeManager(AgentLoopManagerTQ):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.agent_loop_workers_class = ray.remote(TreeWorker)


register(AGENT)(TreeLoop)
