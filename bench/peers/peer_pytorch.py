"""Times one policy update in PyTorch, for `treepo bench`.

It has the fused optimizer, SDPA attention, and logits for response tokens only.
"""

import json
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM


def peak_memory() -> int:
    """getrusage would not do: a child starts with its parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def main() -> None:
    folder, dtype, device, recompute = sys.argv[1], sys.argv[6], torch.device(sys.argv[8]), sys.argv[9] == "true"
    threads, sequences, prompt, response, micro_batch = (int(n) for n in [*sys.argv[2:6], sys.argv[7]])
    if threads:
        torch.set_num_threads(threads)
    weights = torch.bfloat16 if dtype == "bfloat16" else torch.float32
    loaded = AutoModelForCausalLM.from_pretrained(folder, dtype=weights, attn_implementation="sdpa")
    if recompute:
        loaded.gradient_checkpointing_enable()
    model: torch.nn.Module = loaded
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, weight_decay=0.01, fused=True)

    def update(batch: torch.Tensor) -> None:
        for ids in batch.split(micro_batch):
            with torch.autocast(device.type, torch.bfloat16, enabled=dtype == "autocast"):
                logits = model(ids[:, :-1], logits_to_keep=response, use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, prompt:].flatten())
            torch.autograd.backward(loss * micro_batch / sequences)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    batch = torch.randint(256, (sequences, prompt + response), device=device)
    update(batch[:micro_batch])  # makes the optimizer's state, and warms the allocator
    if device.type == "cuda":
        update(batch)  # the first with the state in place still allocates
    start = time.perf_counter()
    update(batch)
    print(json.dumps({"seconds": time.perf_counter() - start, "memory": peak_memory()}))


main()
