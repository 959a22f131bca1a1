"""treepo's log-probs differ from those of transformers in float32 only as much as rounding to bf16 explains."""

import json
import math
import os
import pathlib
import random

import pytest
import tiny_models
import torch
from openai import OpenAI
from tiny_models import chosen, load, log_softmax


def complete(url, **fields):
    client = OpenAI(base_url=url + "/v1", api_key="none")
    model = client.models.list().data[0].id
    return client.completions.create(model=model, logprobs=0, extra_body={"return_token_ids": True}, **fields).choices


def score(url, ids):
    return complete(url, prompt=ids, echo=True, max_tokens=0)[0].logprobs.token_logprobs[1:]


def logprobs_of(model, sequences, tokens):
    with torch.no_grad():
        return torch.cat([chosen(log_softmax(model, ids, tokens), ids[1:]) for ids in sequences])


def assert_only_rounding_differs(folder, sequences, ours, tokens, routes=None):
    """Compares our error with that of PyTorch in float32 with the operands of its products rounded as treepo's are.

    That run uses no bf16 kernel, so its error is the same on every CPU. The two errors are draws of the same noise.
    Over hundreds of tokens their ratio stays within 0.1 of 1, and the bound is 1.25. The largest of them varies more,
    and its bound is 3: it is there for a fault at only a few positions. Both runs take our routed experts, since one
    near tie in a router would outweigh all the rounding.
    """
    model = tiny_models.replay(load(folder), routes) if routes else load(folder)
    exact = logprobs_of(model, sequences, tokens)
    error = (torch.as_tensor(ours) - exact).abs()
    rounding = (logprobs_of(tiny_models.round_operands(model), sequences, tokens) - exact).abs()
    print(f"mean error {error.mean():.5f} against {rounding.mean():.5f};", end=" ")
    print(f"largest {error.max():.5f} against {rounding.max():.5f}")
    assert error.mean() <= 1.25 * rounding.mean()
    assert error.max() <= 3 * rounding.max()


@pytest.mark.parametrize("kind", [kind for kind in tiny_models.KINDS if kind not in tiny_models.OUTSIDE])
def test_each_family_and_rope(kind, serve, tmp_path):
    rng = random.Random(1)
    sequences = [rng.choices(range(tiny_models.TOKENS), k=length) for length in (2, 33, 400, 1000)]
    with serve(tiny_models.write(kind, tmp_path)) as url:
        ours = [logprob for ids in sequences for logprob in score(url, ids)]
        routes = {tuple(ids): tiny_models.routed_experts(url, ids) for ids in sequences if "moe" in kind}
    assert_only_rounding_differs(tmp_path, sequences, ours, tiny_models.TOKENS, routes)


@pytest.mark.parametrize(
    "kind, fault",
    [
        ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 10_100}}),
        ("mistral", {"sliding_window": 41}),
        ("qwen3-moe", {"rms_norm_eps": 1e-3}),
    ],
)
def test_a_small_fault_breaks_the_bound(kind, fault, serve, tmp_path):
    ids, path = random.Random(1).choices(range(tiny_models.TOKENS), k=400), tmp_path / "config.json"
    config = (tiny_models.write(kind, tmp_path) / path.name).read_text()
    path.write_text(json.dumps(json.loads(config) | fault))
    with serve(tmp_path) as url:
        ours, routes = score(url, ids), {tuple(ids): tiny_models.routed_experts(url, ids)} if "moe" in kind else None
    path.write_text(config)
    with pytest.raises(AssertionError, match="tensor"):
        assert_only_rounding_differs(tmp_path, [ids], ours, tiny_models.TOKENS, routes)


def test_attn_factor_multiplies_yarns_gain(serve, tmp_path):
    """transformers ignores that key, so it gets the product as attention_factor."""
    ids, path = random.Random(1).choices(range(tiny_models.TOKENS), k=200), tmp_path / "config.json"
    config = json.loads((tiny_models.write("qwen3-yarn", tmp_path) / path.name).read_text())
    rope = config["rope_parameters"]
    path.write_text(json.dumps(config | {"rope_parameters": rope | {"attn_factor": 0.878}}))
    with serve(tmp_path) as url:
        ours = score(url, ids)
    gain = 0.878 * (1 + 0.1 * math.log(rope["factor"]))
    path.write_text(json.dumps(config | {"rope_parameters": rope | {"attention_factor": gain}}))
    assert_only_rounding_differs(tmp_path, [ids], ours, tiny_models.TOKENS)


def test_real_model(smol, smol_url):
    prompts = ["The history of the bicycle begins", "def binary_search(items, target):\n"]
    choices = complete(smol_url, prompt=prompts, max_tokens=200, seed=1, echo=True)
    sequences = [c.prompt_token_ids + c.token_ids for c in choices]
    ours = [logprob for c in choices for logprob in c.logprobs.token_logprobs[1:]]
    assert len(ours) > 200
    assert ours == [logprob for ids in sequences for logprob in score(smol_url, ids)]
    assert_only_rounding_differs(smol, sequences, ours, tokens=None)


def test_real_model_gives_the_same_bits_anywhere(smol, smol_url, serve):
    """The other server has the AVX2 kernels, one thread, and room for under two of the four answers."""
    request = {
        "prompt": "Count to a thousand: " + ", ".join(map(str, range(1, 70))),
        "n": 4,
        "max_tokens": 40,
        "seed": 5,
    }
    want = complete(smol_url, **request)
    assert len(want[0].prompt_token_ids) > 256
    cpu = pathlib.Path("/proc/cpuinfo")
    env = os.environ | ({"TREEPO_CPU": "avx2"} if cpu.exists() and " avx2 " in cpu.read_text() else {})
    with serve(smol, "--threads", "1", "--kv-cache-memory", "8MiB", "--prefill-chunk", "77", env=env) as url:
        assert complete(url, **request) == want
