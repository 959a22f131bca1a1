"""treepo's log-probs are as close to transformers in float32 as transformers' own bf16 run is."""

import json
import math
import os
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


def assert_as_close_as_bf16(folder, sequences, ours, tokens):
    with torch.no_grad():
        exact, rounded = (
            torch.cat([chosen(log_softmax(model, ids, tokens), ids[1:]) for ids in sequences])
            for model in (load(folder), load(folder, torch.bfloat16))
        )
    our_error, their_error = (torch.tensor(ours) - exact).abs(), (rounded - exact).abs()
    print(f"mean error {our_error.mean():.5f} against {their_error.mean():.5f};", end=" ")
    print(f"largest {our_error.max():.5f} against {their_error.max():.5f}")
    assert our_error.mean() <= their_error.mean()
    assert our_error.norm() <= their_error.norm()


@pytest.mark.parametrize("kind", [kind for kind in tiny_models.KINDS if kind not in tiny_models.OUTSIDE])
def test_each_family_and_rope(kind, serve, tmp_path):
    rng = random.Random(1)
    sequences = [rng.choices(range(tiny_models.TOKENS), k=length) for length in (2, 33, 400, 1000)]
    with serve(tiny_models.write(kind, tmp_path)) as url:
        ours = [logprob for ids in sequences for logprob in score(url, ids)]
    assert_as_close_as_bf16(tmp_path, sequences, ours, tiny_models.TOKENS)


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
    assert_as_close_as_bf16(tmp_path, [ids], ours, tiny_models.TOKENS)


def test_real_model(smol, smol_url):
    prompts = ["The history of the bicycle begins", "def binary_search(items, target):\n"]
    choices = complete(smol_url, prompt=prompts, max_tokens=200, seed=1, echo=True)
    sequences = [c.prompt_token_ids + c.token_ids for c in choices]
    ours = [logprob for c in choices for logprob in c.logprobs.token_logprobs[1:]]
    assert len(ours) > 200
    assert ours == [logprob for ids in sequences for logprob in score(smol_url, ids)]
    assert_as_close_as_bf16(smol, sequences, ours, tokens=None)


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
    with open("/proc/cpuinfo") as cpu:
        env = os.environ | ({"TREEPO_CPU": "avx2"} if " avx2 " in cpu.read() else {})
    with serve(smol, "--threads", "1", "--kv-cache-memory", "8MiB", "--prefill-chunk", "77", env=env) as url:
        assert complete(url, **request) == want
