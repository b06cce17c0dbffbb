"""Pydantic AI: `Agent(model, capabilities=[Ctxsnip()])`."""

from base64 import b64decode
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Unpack, cast

from ctxsnip.adapters.conversations import Adapter, Conversations, needing
from ctxsnip.conversation.keywords import Keywords
from ctxsnip.conversation.pool import Origin
from ctxsnip.core.codec import Json
from ctxsnip.core.ids import is_made_up
from ctxsnip.core.tools import TOOL_NAMES

with needing("pydantic-ai"):
    from pydantic_ai import BinaryContent, FunctionToolset, RunContext, Tool
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import ModelMessage, ModelResponse
    from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.settings import ModelSettings
    from pydantic_ai.usage import RequestUsage

    from ctxsnip.adapters.model_call import ModelCall, hinted
    from ctxsnip.adapters.pydantic_ai.messages import Item, Items, join, split, usage_of
    from ctxsnip.adapters.pydantic_ai.streams import Reopening

_ITEMS = Items()
_BREAKPOINTS = {
    "breakpoints": ("anthropic_cache_tool_definitions", "anthropic_cache_instructions"),
    "tail_breakpoint": ("anthropic_cache", "anthropic_cache_messages"),
}
_SERVER_STATE = ("openai_previous_response_id", "openai_conversation_id", "anthropic_previous_message_id")


@dataclass
class _Run:
    # Of its latest request. Runs that go on from one history share its conversation id.
    origin: Origin | None = None


@lru_cache(maxsize=1 << 14)
def _run(run_id: str | None) -> _Run:
    return _Run()


class Ctxsnip(Adapter, AbstractCapability[Any]):
    """A conversation is known by Pydantic AI's `conversation_id`, which a stored history carries along."""

    def __init__(self, **settings: Unpack[Keywords]) -> None:
        super().__init__()
        self._conversations = Conversations("pydantic-ai", lambda name: is_made_up(name, "pydantic-ai"), **settings)
        self._toolset = FunctionToolset([self._tool(tool) for tool in self._conversations.tools], id="ctxsnip")

    def get_toolset(self) -> FunctionToolset[Any]:
        return self._toolset

    def get_wrapper_model(self, model: Model) -> Model:
        return _Pruned(model, self._conversations)

    def _tool(self, tool: Json) -> Tool[Any]:
        # Pydantic AI runs a plain function in a thread.
        def run(context: RunContext[Any], /, **arguments: Any) -> str | list[str | BinaryContent]:
            name, call_id = context.conversation_id, context.tool_call_id or ""
            origin = _run(context.run_id).origin or (Origin(name) if name else None)
            answer = self._conversations.run_tool(origin, _ITEMS.dialect, tool["name"], arguments, call_id)
            media = [BinaryContent(b64decode(part.text), media_type=part.name) for part in answer.media]
            return [answer.text, *media] if media else answer.text

        return Tool.from_schema(
            run, tool["name"], tool["description"], tool["input_schema"], takes_ctx=True, strict=False
        )


class _Request:
    def __init__(
        self,
        model: "_Pruned",
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
        *,
        aside: bool = False,
    ) -> None:
        self._messages, self._settings, self._parameters = messages, settings, parameters
        self._leading, items = split(messages)
        # The model turns settings that all providers share, such as `cache`, into its own.
        self._is_claude = model.system == "anthropic"
        own = model.prepare_request(settings, parameters)[0] if self._is_claude else model.settings
        self._resolved: Json = {**(own or {})} if self._is_claude else {**(own or {}), **(settings or {})}
        name = next((message.conversation_id for message in reversed(messages) if message.conversation_id), None)
        self.call = ModelCall(model.conversations, _ITEMS, items, self._fields(model), name=name, aside=aside)

    def _fields(self, model: Model) -> Json:
        settings, parameters = self._resolved, self._parameters
        functions = parameters.function_tools
        prompts = [*(item.value for item in self._leading), *(parameters.instruction_parts or ())]
        breakpoints, tail = (
            [_lifetime(settings[key]) for key in keys if settings.get(key)] for keys in _BREAKPOINTS.values()
        )
        return {
            "model": model.model_name,
            "instructions": [part.content for part in prompts],
            "tools": [
                {"name": tool.name, "description": tool.description, "parameters": tool.parameters_json_schema}
                | {"defer_loading": tool.defer_loading}
                for tool in (*functions, *parameters.output_tools)
            ],
            "max_tokens": settings.get("max_tokens"),
            "manual_thinking": self._is_claude and _thinks_manually(model, settings, self._settings),
            "breakpoints": breakpoints if self._is_claude else [],
            "tail_breakpoint": tail[0] if tail and self._is_claude else None,
            "server_state": next((key for key in _SERVER_STATE if settings.get(key)), ""),
            **hinted({tool.name: tool.annotations.read_only for tool in functions if tool.annotations}),
        }

    @property
    def outgoing(self) -> tuple[list[ModelMessage], ModelSettings | None, ModelRequestParameters]:
        call, settings, parameters = self.call, self._settings, self._parameters
        if not call.is_followed:
            theirs = [tool for tool in parameters.function_tools if tool.name not in TOOL_NAMES]
            return self._messages, settings, replace(parameters, function_tools=theirs)
        if call.raised:
            # One explicit breakpoint setting switches `cache` off, so all of them are spelled out.
            lifetimes = {
                key: call.raised.get(kind, self._resolved[key])
                for kind, keys in _BREAKPOINTS.items()
                for key in keys
                if self._resolved.get(key)
            }
            settings = cast(ModelSettings, {**(settings or {}), **lifetimes})
        return join([*self._leading, *call.outgoing], with_breakpoints=self._is_claude), settings, parameters

    async def finish(self, response: ModelResponse) -> None:
        if run_id := self._messages[-1].run_id:
            _run(run_id).origin = self.call.origin
        await self.call.afinish([Item(response)], usage_of(response))


class _Pruned(WrapperModel):
    def __init__(self, wrapped: Model, conversations: Conversations) -> None:
        super().__init__(wrapped)
        self.conversations = conversations

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = _Request(self, messages, model_settings, model_request_parameters)
        response = await request.call.asend(lambda: self.wrapped.request(*request.outgoing))
        await request.finish(response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        request = _Request(self, messages, model_settings, model_request_parameters)
        async with AsyncExitStack() as stack:

            def opened() -> Awaitable[StreamedResponse]:
                return stack.enter_async_context(self.wrapped.request_stream(*request.outgoing, run_context))

            stream = cast(StreamedResponse, Reopening(await request.call.asend(opened), request.call, opened))
            yield stream
        if (response := stream.get()).state not in ("incomplete", "interrupted"):
            await request.finish(response)

    async def count_tokens(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        request = _Request(self, messages, model_settings, model_request_parameters, aside=True)
        return await request.call.asend(lambda: self.wrapped.count_tokens(*request.outgoing))


def _lifetime(setting: bool | str) -> str:
    return "1h" if setting == "1h" else "5m"


def _thinks_manually(model: Model, resolved: Json, given: ModelSettings | None) -> bool:
    if explicit := resolved.get("anthropic_thinking"):
        return bool(explicit.get("type") == "enabled")
    wanted = {**(model.settings or {}), **(given or {})}.get("thinking")
    return bool(wanted) and not model.profile.get("anthropic_supports_adaptive_thinking")
