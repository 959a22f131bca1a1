"""Sampling by transformers' generate. Its cache is kept from depth to depth, and copied where a path splits."""

from protocol import DTYPES, SETUP, Clock, Order, serve  # isort: split

import torch
import transformers

load = transformers.AutoModelForCausalLM.from_pretrained
models = {dtype: load(SETUP.model, dtype=dtype, attn_implementation="sdpa") for dtype in DTYPES}


def run(order: Order, clock: Clock) -> None:
    model = models[order.setting]
    ids, cache = torch.tensor(order.prompts), transformers.DynamicCache(config=model.config)
    with torch.inference_mode():
        if order.segment == 1 and order.widths == [1]:
            model(ids, past_key_values=cache, logits_to_keep=1)
            return
        model(ids[:, :-1], past_key_values=cache, logits_to_keep=1)
        if order.warm:
            clock.start()
        for width in order.widths:
            if (children := width * len(order.prompts) // len(ids)) > 1:
                cache.reorder_cache(torch.arange(len(ids)).repeat_interleave(children))
                ids = ids.repeat_interleave(children, dim=0)
            length = ids.shape[1] + order.segment
            ids = model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                past_key_values=cache,
                do_sample=True,
                top_k=0,
                max_new_tokens=order.segment,
                eos_token_id=None,
            )
            assert ids.shape[1] == length


serve(transformers.__version__, DTYPES, DTYPES, run)
