"""A server for verl to sample from, on the GPU of its first worker."""

import logging
import secrets
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.rollout.replica import RolloutReplica, TokenOutput

from treepo.client import AsyncClient
from treepo.server import Server
from treepo.types import segments

log = logging.getLogger(__name__)


def server_name(replica_rank: int) -> str:
    return f"treepo_server_{replica_rank}"


class Replica(RolloutReplica):  # type: ignore[misc]
    async def launch_servers(self) -> None:
        if self.is_reward_model or self.is_teacher_model:
            raise ValueError("treepo serves only the policy; give the reward or teacher model another rollout.name")
        if self.world_size > 1:
            log.warning(
                "treepo runs the model whole on one of each %d GPUs; set tensor_model_parallel_size=1", self.world_size
            )
        node, gpus = await self.workers[0].__ray_call__.remote(
            lambda _: (ray.get_runtime_context().get_node_id(), ray.get_gpu_ids())
        )
        actor: Any = ray.remote(Handle)
        handle = actor.options(
            name=server_name(self.replica_rank),
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
            max_concurrency=self.max_concurrency,
        ).remote(self.config, self.model_config)
        self._server_address = await handle.start.remote(gpus)
        self.servers, self._server_handle = [handle], handle


class Handle:
    """The actor that verl calls. `rollout.custom.server` holds flags, and `rollout.custom.tree` fields of a tree."""

    def __init__(self, config: Any, model_config: Any) -> None:
        self.config, self.model = config, omega_conf_to_dataclass(model_config)
        self.custom, self.key, self.global_steps = dict(config.custom or {}), secrets.token_hex(), None

    def start(self, gpus: list[Any]) -> str:
        config = self.config
        flags = {
            "host": "0.0.0.0",
            "device": "cuda" if gpus else "cpu",
            "max_model_len": config.max_model_len or config.prompt_length + config.response_length,
            "max_num_seqs": config.max_num_seqs,
            "gpu_memory_utilization": config.gpu_memory_utilization,
            "logprobs_mode": config.logprobs_mode,
        } | dict(self.custom.get("server", {}))
        env = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus))}
        self.server = Server(self.model.local_path, api_key=self.key, env=env, **flags)
        self.client, self.context = AsyncClient(self.server.url, self.key), flags["max_model_len"]
        return f"{ray.util.get_node_ip_address()}:{self.server.url.rsplit(':', 1)[1]}"

    def reach(self) -> tuple[str, str]:
        """Returns the address and the key, for a process on this machine."""
        return self.server.url, self.key

    def set_global_steps(self, steps: Any) -> None:
        self.global_steps = steps

    async def generate(
        self, request_id: str, prompt_ids: list[int], sampling_params: dict[str, Any], tree: bool = False, **media: Any
    ) -> Any:
        if any(media.get(kind) for kind in ("image_data", "video_data", "audio_data")):
            raise ValueError("treepo takes text only; remove the images, videos and sounds")
        fields = {"ignore_eos": self.config.ignore_eos, "logprobs": False} | sampling_params
        wants_logprobs, limit = fields.pop("logprobs"), fields.pop("max_new_tokens", self.config.response_length)
        limit = min(fields.pop("max_tokens", limit), self.context - len(prompt_ids))
        extra = {"global_steps": self.global_steps}
        if tree:
            [grown] = await self.client.rollout(
                prompt_ids, **fields | segments(limit, dict(self.custom.get("tree", {})))
            )
            return TokenOutput(token_ids=[], extra_fields=extra | {"trajectories": grown["trajectories"]})
        response = await self.client.complete(prompt_ids, max_tokens=limit, logprobs=0, return_token_ids=True, **fields)
        [choice] = response["choices"]
        return TokenOutput(
            token_ids=choice["token_ids"],
            log_probs=choice["logprobs"]["token_logprobs"] if wants_logprobs else None,
            stop_reason="aborted" if choice["finish_reason"] == "abort" else "completed",
            extra_fields=extra,
        )

    async def sleep(self) -> None:
        if self.config.free_cache_engine:  # verl sends all weights again, unless it trains only an adapter
            await self.client.sleep(level=1 if self.model.lora_rank > 0 else 2)

    async def wake_up(self, tags: list[str] | None = None) -> None:
        await self.client.wake_up(tags or [])

    async def clear_kv_cache(self) -> None:
        await self.client.reset_prefix_cache()

    async def abort_all_requests(self, reject_request: bool = False) -> None:
        await self.client.pause("abort")

    async def resume_generation(self) -> None:
        await self.client.resume()

    # New weights pass through the host's memory, so the cache need not make room for them. There is no profiler.
    def _nothing(self, **_: Any) -> None:
        pass

    release_kv_cache = resume_kv_cache = start_profile = stop_profile = _nothing
