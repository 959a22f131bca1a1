"""Larger pretrained models against transformers. They download 10 GB, and the largest takes 13 GB of memory."""

import pytest
import torch
from huggingface_hub import snapshot_download
from test_logprobs import complete, logprobs_of, score
from test_text import STRINGS, ask, assert_same, check_chats  # noqa: F401
from tiny_models import load
from tokenizers import Tokenizer
from transformers import AutoTokenizer

MODELS = ["SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct", "SmolLM2-1.7B-Instruct", "SmolLM3-3B"]


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    patterns = ["*.json", "*.safetensors", "*.jinja"]
    return snapshot_download("HuggingFaceTB/" + request.param, allow_patterns=patterns, ignore_patterns=["*/*"])


def assert_closer_than_bf16(folder, sequences, ours):
    """For a trained model, whose logits are large. Rounding those to bf16 alone triples the error, on any CPU."""
    exact, theirs = (logprobs_of(load(folder, dtype), sequences, None) for dtype in (torch.float32, torch.bfloat16))
    our_error, their_error = (torch.tensor(ours) - exact).abs(), (theirs - exact).abs()
    print(f"mean error {our_error.mean():.5f} against {their_error.mean():.5f} in bf16;", end=" ")
    print(f"largest {our_error.max():.5f} against {their_error.max():.5f}")
    assert our_error.mean() <= their_error.mean()


def test_log_probs(model, serve):
    with serve(model) as url:
        [choice] = complete(url, prompt="The history of the bicycle begins", max_tokens=70, seed=1, echo=True)
        ids, ours = choice.prompt_token_ids + choice.token_ids, choice.logprobs.token_logprobs[1:]
        assert len(ids) > 32
        assert ours == score(url, ids)
    assert_closer_than_bf16(model, [ids], ours)


def test_tokenizer_and_chat_template(model, ask):  # noqa: F811
    reference = Tokenizer.from_file(model + "/tokenizer.json")
    requests = [{"text": text, "add_special": True} for text in STRINGS]
    assert_same(requests, ask(model, requests), [reference.encode(text).ids for text in STRINGS])
    check_chats(ask, model, AutoTokenizer.from_pretrained(model))
