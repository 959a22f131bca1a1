"""Runs verl's tool classes and function tools, with verl or without it. TREEPO_TOOLS says which."""

import base64
import contextlib
import importlib
import importlib.util
import inspect
import io
import json
import os
import pickle
import runpy
import sys
import types
import uuid
from collections.abc import Callable
from typing import Any


class Fields(dict[str, Any]):
    """Stands in for verl's Pydantic models: the keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = self.get(name)
        return Fields(value) if isinstance(value, dict) else value

    @classmethod
    def model_validate(cls, value: dict[str, Any]) -> "Fields":
        return cls(value)

    def model_dump(self, **_: Any) -> dict[str, Any]:
        return dict(self)


class ToolResponse(Fields):
    pass


class BaseTool:
    def __init__(self, config: dict[str, Any], tool_schema: Any) -> None:
        self.config, self.tool_schema = config, tool_schema
        self.tool_schema = tool_schema or self.get_openai_tool_schema()
        self.name = self.tool_schema.function.name

    def get_openai_tool_schema(self) -> Any:
        return self.tool_schema

    async def create(self, instance_id: str | None = None, **_: Any) -> tuple[str, ToolResponse]:
        return instance_id or str(uuid.uuid4()), ToolResponse()

    async def release(self, instance_id: str, **_: Any) -> None:
        pass


registry: dict[str, Any] = {}


def function_tool(name: Any = None, *, schema: dict[str, Any] | None = None) -> Any:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        own = name if isinstance(name, str) else function.__name__
        described = schema
        if described is None:
            described = importlib.import_module("transformers.utils").get_json_schema(function)
            described["function"].pop("return", None)
            described["function"]["name"] = own
        registry[own] = types.SimpleNamespace(fn=function, tool_schema=Fields(described))
        return function

    return register(name) if callable(name) else register


def stand_in_for_verl() -> None:
    schemas = ["Tool", "", "Parameters", "Property"]
    modules: dict[str, dict[str, Any]] = {
        "verl": {},
        "verl.utils": {},
        "verl.utils.rollout_trace": {"rollout_trace_op": lambda function: function},
        "verl.tools": {},
        "verl.tools.base_tool": {"BaseTool": BaseTool, "OpenAIFunctionToolSchema": Fields},
        "verl.tools.schemas": {"ToolResponse": ToolResponse} | {f"OpenAIFunction{s}Schema": Fields for s in schemas},
        "verl.tools.function_tool": {"function_tool": function_tool, "FUNCTION_TOOL_REGISTRY": registry},
    }
    for name, members in modules.items():
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(members, __path__=[])


def load() -> dict[str, Any]:
    sys.path += [os.path.dirname(os.path.abspath(path)) for path in (settings["config"], settings["functions"]) if path]
    if importlib.util.find_spec("verl") is None:
        stand_in_for_verl()
    tools = {}
    for entry in settings["classes"] or []:
        module, _, name = entry["name"].rpartition(".")
        schema = entry["schema"]
        if schema is not None:
            schema = importlib.import_module("verl.tools.schemas").OpenAIFunctionToolSchema.model_validate(schema)
        kind = getattr(importlib.import_module(module), name)
        with contextlib.redirect_stdout(io.StringIO()):  # verl prints the schema
            tool = kind(config=Fields(entry["config"] or {}), tool_schema=schema)
        tools[tool.name] = tool
    if settings["functions"]:
        found = importlib.import_module("verl.tools.function_tool").FUNCTION_TOOL_REGISTRY
        runpy.run_path(settings["functions"], run_name="function_tools")
        if not found:
            raise LookupError(f"{settings['functions']} has no function under @function_tool")
        tools |= dict(sorted(found.items()))
    return tools


async def run(tool: Any, name: str, arguments: dict[str, Any], data: types.SimpleNamespace) -> Any:
    if not hasattr(tool, "execute"):
        value = tool.fn(**arguments)
        return await value if inspect.isawaitable(value) else value
    instance, _ = await tool.create(create_kwargs=(data.tools_kwargs.get(name) or {}).get("create_kwargs") or {})
    try:
        return await tool.execute(instance, arguments, agent_data=data)
    finally:
        await tool.release(instance)


def text_of(response: Any) -> str:
    if type(response).__name__ == "ToolResponse":
        if response.image or response.video:
            raise TypeError("its result is not text")
        return str(response.text or "")
    return json.dumps(response, ensure_ascii=False) if isinstance(response, dict) else str(response)


async def handle(tool: str = "", arguments: Any = None, info: Any = None, state: str = "") -> str:
    if not tool:
        return json.dumps([t.tool_schema.model_dump(exclude_unset=True, exclude_none=True) for t in tools.values()])
    data = types.SimpleNamespace(
        extra_fields=pickle.loads(base64.b64decode(state)) if state else {},
        tools_kwargs=(info if isinstance(info, dict) else {}).get("tools_kwargs") or {},
    )
    try:
        value = await run(tools[tool], tool, arguments, data)
        response, reward = (*value, None)[:2] if isinstance(value, tuple) else (value, None)
        text, reward, failed = text_of(response), float(reward or 0), False
    except Exception as error:
        text, reward, failed = str(error), 0, True
    keep = settings["keep"] + 1  # treepo cuts the rest, whichever end it keeps
    if len(text) > 2 * keep:
        text = text[:keep] + text[-keep:]
    state = base64.b64encode(pickle.dumps(data.extra_fields)).decode() if data.extra_fields else ""
    return json.dumps({"text": text, "reward": reward, "failed": failed, "state": state}, allow_nan=False)


settings = json.loads(os.environb.pop(b"TREEPO_TOOLS"))  # UTF-8, whatever the locale
tools = load()
