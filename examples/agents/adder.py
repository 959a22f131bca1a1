"""An agent on OpenAI's Agents SDK. Nothing here is particular to the server that it talks to."""

from typing import Any

from agents import Agent, ModelSettings, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)


@function_tool
def add(a: int, b: int) -> int:
    """Adds two whole numbers. To subtract, give a negative b."""
    return a + b


async def run(base_url: str, row: dict[str, Any]) -> str:
    """Answers a row's question, which the row's own reward then scores."""
    async with AsyncOpenAI(base_url=base_url) as client:
        agent = Agent(
            name="Adder",
            instructions="Work out the sum with the tool. Then say its result.",
            model=OpenAIResponsesModel("policy", client),
            model_settings=ModelSettings(tool_choice="required", parallel_tool_calls=False, max_tokens=48),
            tools=[add],
        )
        result = await Runner.run(agent, row["prompt"], max_turns=3)
    return str(result.final_output)
