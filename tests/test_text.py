"""Compares internal/text with Hugging Face's tokenizers and transformers."""

import base64
import importlib.metadata
import json
import random
import subprocess
from datetime import date
from pathlib import Path

import pytest
from jinja2 import TemplateError
from text_corpus import SPECIAL, varied_strings
from text_shapes import SHAPES
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

ROOT = Path(__file__).parent.parent
TEMPLATES = sorted((ROOT / "tests" / "text_templates").glob("*.jinja"))
STRINGS = varied_strings(random.Random(1), 3000)


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Returns a function that gives the Go package's answers to a list of requests."""
    driver = tmp_path_factory.mktemp("driver") / "textdriver"
    subprocess.run(["go", "build", "-o", driver, "./tests/textdriver"], cwd=ROOT, check=True)

    def run(folder, requests):
        lines = "\n".join(map(json.dumps, requests)).encode()
        done = subprocess.run([driver, folder], input=lines, stdout=subprocess.PIPE, check=True)
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


@pytest.fixture(scope="module", params=["smollm2", *SHAPES])
def folder(request, tmp_path_factory):
    if request.param == "smollm2":
        return Path(request.getfixturevalue("smol"))
    path = tmp_path_factory.mktemp(request.param)
    SHAPES[request.param]().save(str(path / "tokenizer.json"))
    return path


@pytest.fixture(scope="module")
def reference(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def assert_same(requests, got, want):
    wrong = [case for case in zip(requests, got, want, strict=True) if case[1] != case[2]]
    assert not wrong, f"{len(wrong)} of {len(requests)} differ; the shortest: {min(map(ascii, wrong), key=len)}"


def stream(answer):
    """Joins streamed chunks, each of which must be valid UTF-8 by itself."""
    return "".join(base64.b64decode(chunk).decode() for chunk in answer["chunks"])


def test_encode(ask, folder, reference):
    requests = [{"text": text, "add_special": i % 2 == 0} for i, text in enumerate(STRINGS)]
    want = [reference.encode(r["text"], add_special_tokens=r["add_special"]).ids for r in requests]
    assert_same(requests, ask(folder, requests), want)


def test_decode_and_stream_of_text(ask, folder, reference):
    requests = [{"ids": reference.encode(text).ids, "skip_special": i % 2 == 0} for i, text in enumerate(STRINGS)]
    want = [reference.decode(r["ids"], r["skip_special"]) for r in requests]
    answers = ask(folder, requests)
    assert_same(requests, [answer["text"] for answer in answers], want)
    assert_same(requests, map(stream, answers), want)


def test_decode_and_stream_of_any_ids(ask, folder, reference):
    rng, size = random.Random(2), reference.get_vocab_size()
    pools = [range(size + 20), range(300), list(reference.get_added_tokens_decoder())]
    sequences = [[i] for i in range(size + 2)] + [
        [rng.choice(pool) for pool in rng.choices(pools, [3, 6, 1], k=rng.randrange(12))] for _ in range(3000)
    ]
    requests = [{"ids": ids, "skip_special": rng.random() < 0.5} for ids in sequences]
    want = [reference.decode(r["ids"], r["skip_special"]) for r in requests]
    *answers, facts = ask(folder, [*requests, {}])
    assert facts["size"] == size
    assert_same(requests, [answer["text"] for answer in answers], want)
    if reference.model.byte_fallback:
        want = [streamed_by_reference(reference, **r) for r in requests]
    assert_same(requests, map(stream, answers), want)


def streamed_by_reference(reference, ids, skip_special):
    """What a stream must give, which cannot take back the characters that open an invalid run of bytes.

    An empty token after each of those characters makes the reference's decoder keep them too.
    """
    special = {token.content for token in reference.get_added_tokens_decoder().values() if token.special}
    tokens, pending = [], b""
    for i in ids:
        token = reference.id_to_token(i)
        if token is None or (skip_special and token in special):
            continue
        tokens.append(token)
        pending = pending + bytes.fromhex(token[3:5]) if token.startswith("<0x") and len(token) == 6 else b""
        if pending.decode(errors="replace").encode() == pending:
            tokens.append("")
            pending = b""
    return reference.decoder.decode(tokens)


def test_tokens_that_only_the_config_adds(ask, tmp_path):
    tokenizer = SHAPES["qwen"]()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    added = {token.pop("id"): token for token in json.loads(tokenizer.to_str())["added_tokens"]}
    added[max(added) + 1] = added[max(added)] | {"content": "<late>", "rstrip": True}
    config = {
        "tokenizer_class": "Qwen2Tokenizer",
        "added_tokens_decoder": added,
        "eos_token": "<stop>",
        "bos_token": SPECIAL[0],
        "add_bos_token": True,
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    auto = AutoTokenizer.from_pretrained(tmp_path)
    text = f"a <late> b{SPECIAL[1]}<stop>"
    ids = auto.encode(text)
    encoded, decoded, facts = ask(
        tmp_path, [{"text": text, "add_special": True}, {"ids": ids, "skip_special": True}, {}]
    )
    assert encoded == ids
    assert decoded["text"] == auto.decode(ids, skip_special_tokens=True) == "a <late>b"
    assert facts == {"size": len(auto), "eos": auto.eos_token_id}


ARGUMENTS = {"zone": '北京 <b>&"it\'s"\n\x7f\u2028😀', "k": 1.0, "at": [1e-7, 1e16, 2.5, -3, None, True], "items": {}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "It's °C", "parameters": ARGUMENTS}}]
CALLS = [{"type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}]


def random_chat(rng):
    def message(role):
        text = rng.choice(["", " ", "\n", "\x1c"]) + rng.choice(STRINGS)[:60] + rng.choice(["", " ", "\u3000\n"])
        if role != "assistant":
            return {"role": role, "content": text if rng.random() < 0.95 else [{"type": "text", "text": text}]}
        return {"role": role, "content": text} | rng.choice(
            [
                {},
                {"tool_calls": None},
                {"tool_calls": CALLS * rng.randint(1, 2)},
                {"tool_calls": CALLS, "content": None},
                {"reasoning": "\nwhy\n"},
                {"content": f"<think>\n想 {text}\n</think>\n\n{text}</think>"},
            ]
        )

    roles = ["system"] * rng.randrange(2) + ["user"]
    roles += rng.choices(["user", "assistant", "tool"], [2, 3, 1], k=rng.randrange(5))
    variables = rng.choice([{}, {}, {"tools": TOOLS}, {"enable_thinking": False}, {"bos_token": "[", "today": "now"}])
    ending = rng.choice([{}, {"add_generation_prompt": True}, {"continue_final_message": True}])
    return {"messages": [message(role) for role in roles], "variables": variables, **ending}


def check_chats(ask, folder, reference, chat=random_chat):
    def prompt(messages, variables, **ending):
        try:
            return reference.apply_chat_template(messages, tokenize=False, **variables, **ending)
        except (TemplateError, TypeError, ValueError):
            return None

    rng = random.Random(3)
    requests = [chat(rng) for _ in range(400)]
    day = None
    while day != date.today():  # a template may print the date
        day = date.today()
        want = [prompt(**r) for r in requests]
        got = [answer if isinstance(answer, str) else None for answer in ask(folder, requests)]
    assert want.count(None) < len(want) / 2
    assert_same(requests, got, want)


def test_smollm2_chat(ask, smol):
    check_chats(ask, smol, AutoTokenizer.from_pretrained(smol))


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
@pytest.mark.parametrize("in_config", [False, True], ids=["file", "config"])
def test_chat(ask, tmp_path, template, in_config):
    source = template.read_text()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=SHAPES["llama3"](), bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = {"default": source, "tool_use": "With tools: " + source}
    tokenizer.save_pretrained(tmp_path, save_jinja_files=not in_config)
    check_chats(ask, tmp_path, AutoTokenizer.from_pretrained(tmp_path))


def alternating_chat(rng):
    """Some templates take no other order of roles, and some no system message."""
    chat = random_chat(rng)
    turns = [m for m in chat["messages"] if m["role"] != "system"]
    for i, message in enumerate(turns):
        message["role"] = "assistant" if i % 2 else "user"
    return rng.choice([chat, chat | {"messages": turns}])


@pytest.mark.parametrize("name", ["mistral", "mistral_v3", "gemma3", "qwen3", "qwen3_5_think", "qwen3_5_nothink"])
def test_a_familys_own_chat_template(ask, tmp_path, name):
    """TRL's package has copies of them."""
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=SHAPES["llama3"](), bos_token="<s>", eos_token="</s>")
    path = importlib.metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")
    tokenizer.chat_template = path.read_text()
    tokenizer.save_pretrained(tmp_path)
    check_chats(ask, tmp_path, tokenizer, random_chat if "qwen" in name else alternating_chat)
