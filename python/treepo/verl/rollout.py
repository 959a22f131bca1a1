"""The side of the rollout that lives in each of verl's training workers, and sends the weights."""

import os
from collections.abc import Iterable
from typing import Any

import ray
from verl.workers.rollout.base import BaseRollout

from treepo.client import Client
from treepo.verl.replica import server_name


class Rollout(BaseRollout):  # type: ignore[misc]
    def __init__(self, config: Any, model_config: Any, device_mesh: Any, replica_rank: int = -1) -> None:
        super().__init__(config, model_config, device_mesh)
        c = self.config
        workers = c.tensor_model_parallel_size * c.data_parallel_size * c.pipeline_model_parallel_size
        own, place = divmod(int(os.environ["RANK"]), workers)
        self.name, self.leads = server_name(own if replica_rank < 0 else replica_rank), place == 0

    def _handle(self) -> Any:
        return ray.get_actor(self.name)  # which starts after the workers

    async def resume(self, tags: list[str]) -> None:
        if self.leads:
            await self._handle().wake_up.remote(tags)

    async def release(self) -> None:
        if self.leads:
            await self._handle().sleep.remote()

    async def update_weights(
        self, weights: Iterable[tuple[str, Any]], wire_format: str = "named_tensors", **about: Any
    ) -> None:
        if wire_format != "named_tensors":
            raise ValueError(f"treepo cannot take weights as {wire_format}; use another checkpoint_engine.backend")
        if not self.leads:
            for _ in weights:  # every rank takes part in gathering the shards
                pass
            return
        query = {}
        if (lora := about.get("peft_config")) and about.get("base_sync_done"):
            lora = lora if isinstance(lora, dict) else vars(lora)
            query = {"lora_alpha": lora["lora_alpha"], "use_rslora": lora.get("use_rslora")}
        with Client(*await self._handle().reach.remote()) as client:
            client.push_weights(weights, dither=False, **query)  # verl's actor computes with the nearest bf16 too
        await self._handle().set_global_steps.remote(about.get("global_steps"))
