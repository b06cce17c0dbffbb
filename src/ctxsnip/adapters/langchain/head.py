"""All of a LangChain request but its messages: the model, the system prompt, the tools and their breakpoints."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool

from ctxsnip.core.codec import Json
from ctxsnip.dialects import breakpoints

Tool = BaseTool | Json


def fields_of(model: Any, system: SystemMessage | None, tools: Sequence[Tool], settings: Json) -> Json:
    def setting(*names: str) -> Any:
        holders = (settings, vars(model), vars(model).get("model_kwargs") or {})
        return next((holder[name] for holder in holders for name in names if holder.get(name)), None)

    thinking = setting("thinking") or (setting("additional_model_request_fields") or {}).get("thinking")
    prompt = [
        {"text": each} if isinstance(each, str) else each for each in breakpoints.blocks(system and system.content)
    ]
    return {
        "model": str(setting("model_name", "model_id", "model") or ""),
        "instructions": [block.get("text") for block in prompt],
        "tools": [breakpoints.bare(_definition(tool)) for tool in tools],
        "max_tokens": setting("max_tokens", "max_output_tokens"),
        "manual_thinking": isinstance(thinking, dict) and thinking.get("type") == "enabled",
        "breakpoints": breakpoints.lifetimes([*map(_extras, tools), *prompt]),
        "tail_breakpoint": breakpoints.lifetime_of({"cache_control": setting("cache_control")}),
        "server_state": "use_previous_response_id" if setting("use_previous_response_id") else "",
    }


def system_for_an_hour(system: SystemMessage | None) -> SystemMessage | None:
    if system is None or isinstance(system.content, str):
        return system
    content = [each if isinstance(each, str) else breakpoints.for_an_hour(each) for each in system.content]
    return system.model_copy(update={"content": content})


def tool_for_an_hour(tool: Tool) -> Tool:
    if not breakpoints.lifetime_of(_extras(tool)):
        return tool
    raised = breakpoints.for_an_hour(_extras(tool))
    return raised if isinstance(tool, dict) else tool.model_copy(update={"extras": raised})


def _extras(tool: Tool) -> Json:
    return tool if isinstance(tool, dict) else tool.extras or {}


def _definition(tool: Tool) -> Json:
    if isinstance(tool, dict):
        return tool
    schema = tool.args_schema
    parameters = _parameters(_BySchema(tool)) if isinstance(schema, type) else schema
    return {"name": tool.name, "description": tool.description, "parameters": parameters, **_extras(tool)}


class _BySchema:
    """Middleware copies a tool for each request, but not its schema."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool

    def __hash__(self) -> int:
        return hash(self.tool.args_schema)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BySchema) and other.tool.args_schema is self.tool.args_schema


@lru_cache(maxsize=1024)
def _parameters(key: _BySchema) -> Json:
    return key.tool.args
