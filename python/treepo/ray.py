"""Replicas of a server, as Ray actors."""

import logging
import random
from collections import deque
from collections.abc import Sequence
from typing import Any, Self

import ray

from treepo.client import AsyncClient, TreepoError
from treepo.server import Server
from treepo.types import Prompt, Tree, as_batch
from treepo.weights import Part, parts

log = logging.getLogger(__name__)


class _Replica:
    def __init__(self, model: str, flags: dict[str, Any]) -> None:
        self.model, self.flags = model, flags

    def start(self) -> str:
        self.server = Server(self.model, **self.flags)
        self.client = AsyncClient(self.server.url, self.flags.get("api_key"))
        host = ray.util.get_node_ip_address() if self.flags.get("host") == "0.0.0.0" else "127.0.0.1"
        return self.server.url.replace("127.0.0.1", host)

    async def rollout(self, prompts: list[Prompt], fields: dict[str, Any]) -> list[Tree]:
        return await self.client.rollout(prompts, **fields)

    async def push(self, part: Part) -> int:
        return await self.client.push_part(part)


class Pool:
    """Runs servers of one model on a Ray cluster. A batch is the same, bit for bit, as from one of them.

    Further arguments are those of `Server`. A replica that fails is left out from then on, and the others grow its
    trees. With `num_gpus=1`, each takes a GPU.
    """

    def __init__(self, model: str, replicas: int, num_gpus: float = 0, num_cpus: float = 1, **flags: Any) -> None:
        if replicas < 1:
            raise ValueError(f"replicas is {replicas}; use 1 or more")
        if not num_gpus:
            flags = {"device": "cpu", "threads": max(1, int(num_cpus))} | flags
        remote: Any = ray.remote(num_cpus=num_cpus, num_gpus=num_gpus, scheduling_strategy="SPREAD")(_Replica)
        self.actors: list[Any] = [remote.remote(str(model), flags) for _ in range(replicas)]  # those that are alive
        self.weight_version = 0
        try:
            self.urls: list[str] = ray.get([actor.start.remote() for actor in self.actors])
        except BaseException:
            self.close()
            raise

    def rollout(self, prompt: Prompt | Sequence[Prompt], answers_each: int = 1024, **fields: Any) -> list[Tree]:
        """Is `Client.rollout`. Each prompt goes to the least busy replica, which holds so many answers at most."""
        if fields.get("adv_estimator"):
            raise ValueError("adv_estimator needs the whole batch on one server; use treepo.tree_advantages")
        prompts, truths = as_batch(prompt), fields.get("ground_truths")
        if truths is not None and len(truths) != len(prompts):
            raise ValueError(f"ground_truths has {len(truths)} entries for {len(prompts)} prompts; give one for each")
        if fields.get("seed") is None:  # a second try must have the first one's
            fields["seed"] = random.SystemRandom().getrandbits(53)
        repeats: dict[Any, list[int]] = {}  # go together, since the server seeds them apart
        for i, p in enumerate(prompts):
            repeats.setdefault(p if isinstance(p, str) else tuple(p), []).append(i)
        waiting, most = (
            deque(repeats.values()),
            max(1, answers_each // (fields.get("max_width") or fields.get("n") or 8)),
        )
        running: dict[Any, tuple[Any, list[int]]] = {}
        trees: dict[int, Tree] = {}
        load = dict.fromkeys(self.actors, 0)
        try:
            while waiting or running:
                while waiting and load[actor := min(self._alive(), key=load.__getitem__)] < most:
                    indices = waiting.popleft()
                    own = fields | {"ground_truths": truths and [truths[i] for i in indices]}
                    running[actor.rollout.remote([prompts[i] for i in indices], own)] = actor, indices
                    load[actor] += len(indices)
                [done], _ = ray.wait(list(running))
                actor, indices = running.pop(done)
                load[actor] -= len(indices)
                if (grown := self._result(actor, done)) is None:
                    waiting.appendleft(indices)
                else:
                    trees |= {i: tree | {"index": i} for i, tree in zip(indices, grown, strict=True)}
        finally:
            for call in running:
                ray.cancel(call)
        return [trees[i] for i in range(len(prompts))]

    def push_weights(self, weights: Any, **query: Any) -> int:
        """Is `Client.push_weights`. Each part goes into the object store once, and from there to each machine."""
        version = query.pop("weight_version", None) or self.weight_version + 1
        for part in parts(weights, weight_version=version, **query):
            stored = ray.put(part)
            for actor, call in [(actor, actor.push.remote(stored)) for actor in self._alive()]:
                self._result(actor, call)
        self._alive()
        self.weight_version = version
        return self.weight_version

    def _alive(self) -> list[Any]:
        if not self.actors:
            raise TreepoError("every replica has failed; see the log for why, and start another pool")
        return self.actors

    def _result(self, actor: Any, call: Any) -> Any:
        """Returns None if the replica has failed, and raises if the request was at fault."""
        try:
            return ray.get(call)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, Exception) and not (isinstance(cause, TreepoError) and (cause.status or 500) >= 500):
                raise cause from None
            if actor in self.actors:
                log.warning("a replica has failed, and is left out: %s", cause or error)
                self.actors.remove(actor)
                ray.kill(actor)
            return None

    def close(self) -> None:
        while self.actors:
            ray.kill(self.actors.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
