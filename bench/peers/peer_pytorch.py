"""A policy update in PyTorch, with the fused optimizer, SDPA attention, and logits for response tokens only."""

from functools import lru_cache

from protocol import DTYPES, SETUP, Clock, Order, serve  # isort: split

import torch
from transformers import AutoModelForCausalLM


@lru_cache(maxsize=1)
def load(dtype: str) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    weights = torch.bfloat16 if dtype == "bfloat16" else torch.float32
    model = AutoModelForCausalLM.from_pretrained(SETUP.model, dtype=weights, attn_implementation="sdpa")
    if SETUP.recompute:
        model.gradient_checkpointing_enable()
    model.to(SETUP.device).train()
    return model, torch.optim.AdamW(model.parameters(), lr=1e-6, weight_decay=0.01, fused=True)


def run(order: Order, clock: Clock) -> None:
    dtype, micro_batch = order.setting.split(",")[0], int(order.setting.split()[-1])
    model, optimizer = load(dtype)
    device, prompt = torch.device(SETUP.device), len(order.prompts[0])

    def update(batch: torch.Tensor) -> None:
        for ids in batch.split(micro_batch):
            with torch.autocast(device.type, torch.bfloat16, enabled=dtype == "autocast"):
                logits = model(ids[:, :-1], logits_to_keep=order.segment, use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, prompt:].flatten())
            torch.autograd.backward(loss * len(ids) / len(batch))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    batch = torch.randint(256, (len(order.prompts), prompt + order.segment), device=device)
    if not optimizer.state:
        update(batch[:1])
    if device.type == "cuda":
        update(batch)  # the first of a shape allocates
    clock.start()
    update(batch)


if SETUP.device == "cpu":
    settings = [f"{dtype}, micro-batches of {size}" for dtype in DTYPES for size in (4, 8)]
else:
    settings = [f"{dtype}, micro-batches of 8" for dtype in ("autocast", "bfloat16")]
serve(torch.__version__, settings, settings, run)
