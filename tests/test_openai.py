"""The official OpenAI client, unchanged, against a real model."""

import asyncio

import openai
import pydantic
import pytest
from transformers import AutoTokenizer

# The client marks /v1/completions as deprecated; trainers and evaluations rely on it.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def client(smol_url):
    with openai.OpenAI(base_url=smol_url + "/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def model(client):
    return client.models.list().data[0].id


@pytest.fixture(scope="module")
def tokenizer(smol):
    return AutoTokenizer.from_pretrained(smol)


def test_models(client, model):
    card = client.models.retrieve(model)
    assert (card.id, card.object, card.max_model_len) == (model, "model", 8192)


def test_completion_goes_on_from_the_prompt(client, model, tokenizer):
    prompt = "one, two, three, four,"
    response = client.completions.create(model=model, prompt=prompt, temperature=0, stop=[" seven"])
    (choice,) = response.choices
    assert (choice.text, choice.finish_reason, choice.logprobs) == (" five, six,", "stop", None)
    assert response.usage.prompt_tokens == len(tokenizer.encode(prompt))
    assert response.usage.completion_tokens == len(tokenizer.encode(" five, six, seven"))
    openai.types.Completion.model_validate(response.to_dict())


def test_streamed_samples_equal_plain_ones(client, model):
    request = dict(model=model, prompt="Once upon a time", n=8, seed=0, temperature=1, max_tokens=48, stop=".")
    plain = client.completions.create(**request)
    assert len({c.text for c in plain.choices}) == 8

    texts, reasons = [""] * 8, [[] for _ in range(8)]
    chunks = list(client.completions.create(**request, stream=True, stream_options={"include_usage": True}))
    for piece in (c for chunk in chunks for c in chunk.choices):
        texts[piece.index] += piece.text
        reasons[piece.index] += [piece.finish_reason] if piece.finish_reason else []
    assert texts == [c.text for c in plain.choices]
    assert reasons == [[c.finish_reason] for c in plain.choices]
    assert not any("." in text for text in texts)
    assert (chunks[-1].choices, chunks[-1].usage) == ([], plain.usage)


def test_stream_keeps_characters_whole(client, model, tokenizer):
    pieces = tokenizer.encode("🦜")
    assert len(pieces) > 1
    # Nearly even draws among the pieces spell the character now and then, among much that is invalid.
    extra = {"allowed_token_ids": pieces, "return_token_ids": True}
    request = dict(model=model, prompt="Hi", n=8, seed=0, temperature=100, extra_body=extra)
    texts, ids = [""] * 8, [[] for _ in range(8)]
    for chunk in client.completions.create(**request, stream=True):
        (piece,) = chunk.choices
        texts[piece.index] += piece.text
        ids[piece.index] += piece.token_ids
    assert texts == [tokenizer.decode(sample) for sample in ids]
    assert "🦜" in "".join(texts)


def test_echo_scores_what_was_sampled(client, model):
    extra = {"return_token_ids": True, "ignore_eos": True}
    sampled = client.completions.create(model=model, prompt="The sky is", seed=1, logprobs=2, extra_body=extra).choices[
        0
    ]
    ids = sampled.prompt_token_ids + sampled.token_ids
    scored = client.completions.create(model=model, prompt=[ids], echo=True, logprobs=2, max_tokens=0).choices[0]
    assert scored.text == "The sky is" + sampled.text
    assert scored.logprobs.token_logprobs[0] is None
    assert scored.logprobs.token_logprobs[3:] == sampled.logprobs.token_logprobs
    assert scored.logprobs.top_logprobs[3:] == sampled.logprobs.top_logprobs
    assert scored.logprobs.text_offset[:4] == [0, 3, 7, 10]


def test_chat_plain_and_streamed(client, model, tokenizer):
    request = dict(
        model=model, messages=QUESTION, temperature=0, max_completion_tokens=12, stop=".", logprobs=True, top_logprobs=2
    )
    plain = client.chat.completions.create(**request, extra_body={"return_token_ids": True})
    openai.types.chat.ChatCompletion.model_validate(plain.to_dict())
    (choice,) = plain.choices
    assert (choice.message.content, choice.finish_reason) == ("The capital of France is Paris", "stop")
    assert plain.prompt_token_ids == tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_dict=False
    )
    assert b"".join(bytes(token.bytes) for token in choice.logprobs.content) == b"The capital of France is Paris."

    with client.chat.completions.stream(**request) as stream:
        for event in stream:
            if event.type == "chunk":
                openai.types.chat.ChatCompletionChunk.model_validate(event.chunk.to_dict())
        (streamed,) = stream.get_final_completion().choices
    assert (streamed.message.role, streamed.message.content) == ("assistant", choice.message.content)
    assert streamed.logprobs.content == choice.logprobs.content

    turns = [
        *QUESTION,
        choice.message.model_dump(),
        {"role": "user", "content": [{"type": "text", "text": "And of Italy?"}]},
    ]
    assert "Rome" in client.chat.completions.create(**request | {"messages": turns}).choices[0].message.content


def test_concurrent_requests_equal_lone_ones(client, model, smol_url):
    requests = [
        dict(model=model, prompt="A cat" + " and a dog" * i, seed=i, max_tokens=6, logprobs=0) for i in range(4)
    ]

    async def together():
        async with openai.AsyncOpenAI(base_url=smol_url + "/v1", api_key="none") as many:
            return await asyncio.gather(*(many.completions.create(**r) for r in requests))

    assert [r.choices for r in asyncio.run(together())] == [client.completions.create(**r).choices for r in requests]


def test_errors(client, model):
    with pytest.raises(openai.NotFoundError) as caught:
        client.completions.create(model="other", prompt="hi")
    assert caught.value.code == "model_not_found"
    for field, value in {"top_p": 2, "max_tokens": 9000, "response_format": {"type": "xml"}}.items():
        for stream in False, True:
            with pytest.raises(openai.BadRequestError) as caught:
                client.chat.completions.create(model=model, messages=QUESTION, stream=stream, **{field: value})
            assert caught.value.param == field


def test_responses_have_the_clients_types(client: openai.OpenAI, model: str) -> None:
    request = dict(model=model, input=QUESTION, temperature=0, max_output_tokens=4)
    openai.types.responses.Response.model_validate(client.responses.create(**request).to_dict())
    event_type = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)
    events = [event_type.validate_python(event.to_dict()) for event in client.responses.create(**request, stream=True)]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.type for event in (*events[:2], events[-1])] == [
        "response.created",
        "response.in_progress",
        "response.incomplete",
    ]
