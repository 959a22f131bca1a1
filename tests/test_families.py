"""What sets the newer families' files and fields apart: wrapped and stacked weights, and routed experts."""

import random

import pytest
import tiny_models
import torch
from test_logprobs import score
from tiny_models import load
from treepo import Client

IDS = random.Random(1).choices(range(tiny_models.TOKENS), k=90)


@pytest.mark.parametrize("kind", ["gemma3-wrapped", "qwen3-moe", "qwen3.5-wrapped"])
def test_a_live_models_weights_are_pushed(kind, serve, tmp_path):
    """Their names are not those of its files, and they include a vision model's."""
    old, new = (tiny_models.write(kind, tmp_path / str(seed), seed) for seed in (0, 1))
    with serve(new) as url:
        want = score(url, IDS)
    with serve(old) as url, Client(url) as client:
        assert score(url, IDS) != want
        client.push_weights(tiny_models.loader(kind).from_pretrained(new))
        assert score(url, IDS) == want


def test_routed_experts_are_transformers_own(serve, tmp_path):
    model, tops = load(tiny_models.write("qwen3-moe", tmp_path)), []
    with serve(tmp_path) as url:
        ours = tiny_models.routed_experts(url, IDS)
    assert ours.dtype == torch.uint8 and ours.shape == (len(IDS), 3, 2) and not ours[:, 0].any()
    for layer in model.model.layers[1:]:
        layer.mlp.gate.register_forward_hook(lambda _, __, out: tops.append(out[0].topk(3)))
    tiny_models.replay(model, {tuple(IDS): ours})  # so that one near tie does not move the later rows
    model(torch.tensor([IDS]))
    for layer, (logits, experts) in enumerate(tops, 1):
        clear = (logits[:, :2] - logits[:, 1:]).amin(1) > 0.05
        assert clear.sum() > len(IDS) / 2
        assert torch.equal(ours[clear, layer].long(), experts[clear, :2])
