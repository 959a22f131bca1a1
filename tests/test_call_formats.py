"""Random tool calls, as each family's own chat template writes them, come back from the server unchanged."""

import json
import pathlib
import random
from typing import Any, Literal

import openai
import pydantic
import pytest
import tiny_models
import trl
from transformers import PreTrainedTokenizerFast

TEMPLATES = pathlib.Path(trl.__file__).parent / "chat_templates"
EOS_OF_TEMPLATE = {
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "qwen3_coder": "<|im_end|>",
    "qwen3_5_think": "<|im_end|>",
    "llama3_1": "<|eot_id|>",
    "mistral_medium_3_5": "</s>",
}
WORDS = ["a", "12345", "True", "\n", " ", '"', "'", "\\", "{", "]", "é🦜", "<", "<tool_call>", "</tool_call>"]
WORDS += ["[TOOL_CALLS]", " <function=note> ", " </function> ", " <parameter=size> ", " </parameter> "]
QUESTION = [{"role": "user", "content": "Take a note."}]
ANSWERS = 30


class Place(pydantic.BaseModel):
    x: int
    label: str


class Note(pydantic.BaseModel):
    text: str
    size: int | None
    level: Literal[1, 2]
    done: bool
    tags: list[str]
    place: Place | None


TOOLS = [
    {"type": "function", "function": {"name": "note", "description": "Notes.", "parameters": Note.model_json_schema()}}
]


def random_arguments(rng: random.Random) -> dict[str, Any]:
    def text() -> str:
        return "".join(rng.choices(WORDS, k=rng.randrange(6)))

    values = {
        "text": text(),
        "size": rng.choice([None, 0, -7]),
        "level": rng.choice([1, 2]),
        "done": rng.choice([False, True]),
        "tags": [text() for _ in range(rng.randrange(3))],
        "place": rng.choice([None, {"x": 1, "label": text()}]),
    }
    return dict(rng.sample(list(values.items()), rng.randrange(len(values) + 1)))


def written(tokenizer: PreTrainedTokenizerFast, all_arguments: list[dict[str, Any]]) -> str:
    """Returns what the template puts between the generation prompt and EOS for a turn of calls."""
    calls = [
        {"id": f"{i:09}", "type": "function", "function": {"name": "note", "arguments": arguments}}
        for i, arguments in enumerate(all_arguments)
    ]
    chat = [*QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}]
    prompt = tokenizer.apply_chat_template(QUESTION, tools=TOOLS, tokenize=False, add_generation_prompt=True)
    whole = tokenizer.apply_chat_template(chat, tools=TOOLS, tokenize=False)
    assert whole.startswith(prompt)
    return whole.removeprefix(prompt).rpartition(tokenizer.eos_token)[0]


@pytest.mark.parametrize("template", EOS_OF_TEMPLATE)
def test_calls_read_back_as_the_template_wrote_them(serve: Any, tmp_path: pathlib.Path, template: str) -> None:
    tiny_models.write("llama", tmp_path, sizes=tiny_models.SIZES | {"max_position_embeddings": 8192})
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(tmp_path / "tokenizer.json"), bos_token="<s>", eos_token=EOS_OF_TEMPLATE[template]
    )
    tokenizer.chat_template = (TEMPLATES / f"{template}.jinja").read_text()
    rng = random.Random(template)
    most_calls = 1 if template == "llama3_1" else 3
    turns = [[random_arguments(rng) for _ in range(rng.randint(1, most_calls))] for _ in range(ANSWERS)]
    # Each answer is one token, so that a request can make the model write it.
    answers = [written(tokenizer, turn) for turn in turns]
    tokenizer.add_tokens(answers)
    tokenizer.save_pretrained(tmp_path)

    with serve(tmp_path) as url, openai.OpenAI(base_url=url + "/v1", api_key="none", max_retries=0) as client:
        model = client.models.list().data[0].id
        for answer, turn in zip(answers, turns, strict=True):
            only = [tokenizer.convert_tokens_to_ids(answer)]
            forcing = {"allowed_token_ids": only, "stop_token_ids": only, "include_stop_str_in_output": True}
            request = dict(model=model, tools=TOOLS, max_tokens=2, extra_body=forcing)
            message = client.chat.completions.create(messages=QUESTION, **request).choices[0].message
            got = [json.loads(call.function.arguments) for call in message.tool_calls or []]
            assert (json.dumps(got), message.content) == (json.dumps(turn), None), answer

        results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in message.tool_calls]
        assert client.chat.completions.create(messages=[*QUESTION, message, *results], **request).choices
