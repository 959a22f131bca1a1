"""A model that knows tools decides by itself to call one, through each of OpenAI's clients."""

import agent_clients
import pytest

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@pytest.fixture(scope="module")
def url(serve):
    with serve(MODEL) as url:
        yield url


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", agent_clients.CLIENTS)
def test_a_call_and_then_a_typed_answer(url, client, stream):
    assert agent_clients.CLIENTS[client](url, MODEL, stream, "auto") == (["Paris"], agent_clients.Weather(celsius=17))
