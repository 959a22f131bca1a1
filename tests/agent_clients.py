"""Checks with OpenAI's own clients: one call of a tool, and then a typed answer."""

import asyncio
import json

import agents
import openai
import pydantic

agents.set_tracing_disabled(True)

QUESTION = "What is the temperature in Paris now?"


class Weather(pydantic.BaseModel):
    celsius: int = pydantic.Field(ge=-99, le=99)


class get_temperature(pydantic.BaseModel):  # noqa: N801
    """Gives the temperature in a city now, in Celsius."""

    city: str = pydantic.Field(max_length=20)


def by_chat(url, model, stream, tool_choice):
    client = openai.OpenAI(base_url=url + "/v1", api_key="none", max_retries=0)
    request = dict(model=model, tools=[openai.pydantic_function_tool(get_temperature)], temperature=0, max_tokens=128)

    def ask(**more):
        if not stream:
            return client.chat.completions.parse(**request, **more).choices[0]
        with client.chat.completions.stream(**request, **more) as events:
            return events.get_final_completion().choices[0]

    messages = [{"role": "user", "content": QUESTION}]
    first = ask(messages=messages, tool_choice=tool_choice, parallel_tool_calls=False)
    (call,) = first.message.tool_calls
    assert first.finish_reason == "tool_calls"
    messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": json.dumps({"celsius": 17})}]
    last = ask(messages=messages, response_format=Weather, tool_choice="auto" if tool_choice == "auto" else "none")
    return [call.function.parsed_arguments.city], last.message.parsed


def by_agents_sdk(url, model, stream, tool_choice, api):
    cities = []

    # A model that has to be forced to call does not know when to stop, either.
    @agents.function_tool(is_enabled=lambda *_: tool_choice == "auto" or not cities)
    def get_temperature(city: str) -> str:
        """Gives the temperature in a city now, in Celsius."""
        cities.append(city)
        return json.dumps({"celsius": 17})

    async def run():
        async with openai.AsyncOpenAI(base_url=url + "/v1", api_key="none", max_retries=0) as client:
            agent = agents.Agent(
                name="Forecaster",
                model=api(model, client),
                model_settings=agents.ModelSettings(tool_choice=tool_choice, temperature=0, max_tokens=128),
                tools=[get_temperature],
                output_type=Weather,
            )
            if not stream:
                return await agents.Runner.run(agent, QUESTION)
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
            return result

    return cities, asyncio.run(run()).final_output


CLIENTS = {
    "chat": by_chat,
    "agents-responses": lambda *args: by_agents_sdk(*args, agents.OpenAIResponsesModel),
    "agents-chat": lambda *args: by_agents_sdk(*args, agents.OpenAIChatCompletionsModel),
}
