"""Turns a PyTorch model's tensors into the requests of /v1/weights."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

PART_BYTES = 256 << 20  # about the most that is copied to the host at a time
CHUNK_BYTES = 1 << 20

# What torch.compile, DDP, FSDP, activation checkpointing and PEFT put into names.
WRAPPERS = re.compile(r"^(module\.)+|(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|base_layer)\.")
ADAPTER = re.compile(r"\.(lora_[AB])\.(?:([^.]+)\.)?weight$")


@dataclass
class Part:
    """A request: its query, and a safetensors file in pieces."""

    query: dict[str, Any]
    pieces: list[Any]  # bytes, or arrays of bytes

    def size(self) -> int:
        return sum(len(piece) for piece in self.pieces)

    def has_model(self) -> bool:
        """Tells whether any tensor is not an adapter's."""
        return any(not ADAPTER.search(name) for name in json.loads(self.pieces[0][8:]))

    def chunks(self) -> Iterator[bytes]:
        for piece in self.pieces:
            for start in range(0, len(piece), CHUNK_BYTES):
                yield bytes(memoryview(piece)[start : start + CHUNK_BYTES])


def parts(weights: Any, dither: bool = True, **query: Any) -> Iterator[Part]:
    """Yields the requests of one update, of which the last commits it.

    `weights` is a model, a mapping of names to tensors, or pairs of those. A PEFT model sends only its adapter.
    Float32 and float16 tensors are sent unchanged. The server rounds them stochastically, so small updates survive.
    `dither=False` rounds them to the nearest bf16 here, as a trainer under bf16 autocast does in its own forward pass.
    """
    import torch

    if hasattr(weights, "named_parameters"):
        weights, found = _of_model(weights)
        query = found | query
    query = {name: value for name, value in query.items() if value is not None} | {"update": uuid.uuid4().hex}
    dtypes = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}
    header: dict[str, Any] = {}
    pieces: list[Any] = []
    size = 0

    def part(commit: bool) -> Part:
        text = json.dumps(header).encode()
        return Part(query | {"commit": commit}, [len(text).to_bytes(8, "little") + text, *pieces])

    for name, tensor in weights.items() if isinstance(weights, Mapping) else weights:
        if size >= PART_BYTES:
            yield part(commit=False)
            header, pieces, size = {}, [], 0
        whole = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor  # a DTensor is one rank's share
        dtype = (whole.dtype if whole.dtype in dtypes else torch.float32) if dither else torch.bfloat16
        data = whole.detach().to("cpu", dtype).contiguous().reshape(-1).view(torch.uint8).numpy()
        if (name := served_name(name)) in header:
            raise ValueError(f"two tensors are named {name}; send each once")
        header[name] = {"dtype": dtypes[dtype], "shape": list(whole.shape), "data_offsets": [size, size + len(data)]}
        pieces.append(data)
        size += len(data)
    yield part(commit=True)


def served_name(name: str) -> str:
    """Returns the name that save_pretrained would give a tensor."""
    name = WRAPPERS.sub("", name)
    if ADAPTER.search(name):
        return "base_model.model." + ADAPTER.sub(r".\1.weight", name).removeprefix("base_model.model.")
    return name.removeprefix("base_model.model.")


def _of_model(model: Any) -> tuple[Iterable[tuple[str, Any]], dict[str, Any]]:
    named = list(model.named_parameters())
    peft = next((module for module in model.modules() if hasattr(module, "peft_config")), None)
    if peft is None:
        return named, {}
    active = peft.active_adapters() if callable(peft.active_adapters) else peft.active_adapters
    config = peft.peft_config[active[0]]
    adapter = [(name, p) for name, p in named if (found := ADAPTER.search(name)) and found[2] == active[0]]
    others = [name for name, p in named if p.requires_grad and not ADAPTER.search(name)]
    if len(active) > 1 or not adapter or others or config.rank_pattern or config.alpha_pattern or config.use_dora:
        raise ValueError("only one plain LoRA adapter on the projections can be pushed; push model.merge_and_unload()")
    return adapter, {"lora_alpha": config.lora_alpha, "use_rslora": config.use_rslora}
