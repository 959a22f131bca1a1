"""Larger pretrained models against transformers. They download 10 GB, and the largest takes 13 GB of memory."""

import pytest
from huggingface_hub import snapshot_download
from test_logprobs import assert_as_close_as_bf16, complete, score
from test_text import STRINGS, ask, assert_same, check_chats  # noqa: F401
from tokenizers import Tokenizer
from transformers import AutoTokenizer


@pytest.fixture(scope="module", params=["SmolLM2-360M-Instruct", "SmolLM2-1.7B-Instruct", "SmolLM3-3B"])
def model(request):
    patterns = ["*.json", "*.safetensors", "*.jinja"]
    return snapshot_download("HuggingFaceTB/" + request.param, allow_patterns=patterns, ignore_patterns=["*/*"])


def test_log_probs(model, serve):
    with serve(model) as url:
        [choice] = complete(url, prompt="The history of the bicycle begins", max_tokens=70, seed=1, echo=True)
        ids, ours = choice.prompt_token_ids + choice.token_ids, choice.logprobs.token_logprobs[1:]
        assert len(ids) > 32
        assert ours == score(url, ids)
    assert_as_close_as_bf16(model, [ids], ours, tokens=None)


def test_tokenizer_and_chat_template(model, ask):  # noqa: F811
    reference = Tokenizer.from_file(model + "/tokenizer.json")
    requests = [{"text": text, "add_special": True} for text in STRINGS]
    assert_same(requests, ask(model, requests), [reference.encode(text).ids for text in STRINGS])
    check_chats(ask, model, AutoTokenizer.from_pretrained(model))
