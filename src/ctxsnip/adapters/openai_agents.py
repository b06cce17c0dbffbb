"""The OpenAI Agents SDK: `Runner = Ctxsnip()`, then `Runner.run`, `run_sync` and `run_streamed` as before.

The SDK picks a model anew for each request, from the run's settings and the agent's, so the hook has to be the run.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Unpack, cast
from weakref import WeakSet

from ctxsnip.adapters.conversations import Adapter, Conversations, needing
from ctxsnip.conversation.failures import Warn
from ctxsnip.conversation.keywords import Keywords
from ctxsnip.conversation.pool import Origin
from ctxsnip.core.codec import Json, plain, snapshot
from ctxsnip.core.facts import Usage
from ctxsnip.core.tools import TOOL_NAMES
from ctxsnip.dialects.openai import read_usage
from ctxsnip.dialects.refusals import hint_in
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.store.base import key_for
from ctxsnip.wire.errors import failure_in

with needing("openai-agents"):
    from agents import (
        Agent,
        FunctionTool,
        FunctionToolResult,
        Handoff,
        Model,
        ModelProvider,
        ModelResponse,
        ModelSettings,
        RunConfig,
        Runner,
        RunResult,
        RunResultStreaming,
        ToolOutputFileContent,
        ToolOutputImage,
        ToolOutputText,
        ToolsToFinalOutputResult,
    )
    from agents.tool_context import ToolContext
    from anyio.to_thread import run_sync

    from ctxsnip.adapters.model_call import ModelCall, Translator, hinted


@dataclass
class _Run:
    conversations: Conversations
    name: str | None
    # By name, since the SDK copies agents. One that these use as a tool has its own history, and so a run of its own.
    agents: set[str] = field(default_factory=set)
    # For such a run, which has no name: that of the conversation that started it, and a dot.
    scope: str = ""
    # Its latest request, whose reply holds the calls that are being run.
    call: ModelCall[Any] | None = None


_run: ContextVar[_Run | None] = ContextVar("ctxsnip_run", default=None)
# The functions that we have put in the place of a tool's or a handoff's own.
_following: WeakSet[object] = WeakSet()


class Ctxsnip(Adapter):
    """Stands in for `Runner`. A conversation is known by its session's id, failing that by its opening.

    The agent, those that it hands off to and those that it uses as tools are given the two tools. In any other run
    these are switched off, with a warning.
    """

    def __init__(self, **settings: Unpack[Keywords]) -> None:
        self._conversations = Conversations("openai-agents", **settings)

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._running(starting_agent, options):
            return await Runner.run(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._running(starting_agent, options):
            return Runner.run_sync(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        with self._running(starting_agent, options):
            return Runner.run_streamed(starting_agent, input, **options)

    @contextmanager
    def _running(self, first: Agent[Any], options: Json) -> Iterator[None]:
        given = options.get("run_config") or {}
        config = options["run_config"] = RunConfig(**given) if isinstance(given, dict) else copy(given)
        name = getattr(options.get("session"), "session_id", None)
        with _entered(_Run(self._conversations, name), first, config):
            yield


@contextmanager
def _entered(run: _Run, first: Agent[Any], config: RunConfig | None) -> Iterator[None]:
    if config:
        config.model = _pruned(config.model)
        if not isinstance(config.model_provider, _Provider):
            config.model_provider = _Provider(config.model_provider)
    _equip(run, first)
    token = _run.set(run)
    try:
        yield
    finally:
        _run.reset(token)


def _equip(run: _Run, first: Agent[Any]) -> None:
    """All that is put on an agent stays there, and does nothing outside a run of ours."""
    for agent in _reachable(first):
        run.agents.add(agent.name)
        agent.model = _pruned(agent.model)
        agent.tool_use_behavior = _without_ours(agent.tool_use_behavior)
        declared, ours = {tool.name for tool in agent.tools}, run.conversations
        if missing := [_tool(tool, ours.warn) for tool in ours.tools if tool["name"] not in declared]:
            agent.tools = [*agent.tools, *missing]
        for tool in agent.tools:
            if isinstance(tool, FunctionTool) and isinstance(getattr(tool, "_agent_instance", None), Agent):
                _follow_tool(tool)
        for handoff in agent.handoffs:
            if isinstance(handoff, Handoff) and not getattr(handoff, "_agent_ref", None):
                _follow_handoff(handoff)


def _follow_tool(tool: FunctionTool) -> None:
    """Each use of an agent as a tool is a conversation of its own, which is forgotten with its caller's."""
    if (theirs := tool.on_invoke_tool) in _following:
        return

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        if (run := _run.get()) is None:
            return await theirs(context, arguments)
        # The tool may have settings of its own, in place of its caller's.
        config = resolve(None) if (resolve := tool._resolve_agent_tool_run_config) else None
        scope = f"{key_for(run.name)}." if run.name else run.scope
        with _entered(_Run(run.conversations, None, scope=scope), tool._agent_instance, config):
            return await theirs(context, arguments)

    _following.add(invoke)
    tool.on_invoke_tool = invoke


def _follow_handoff(handoff: Handoff[Any, Any]) -> None:
    """One that was built by hand names its agent only when it is taken."""
    if (theirs := handoff.on_invoke_handoff) in _following:
        return

    async def invoke(context: Any, arguments: str) -> Any:
        agent = await theirs(context, arguments)
        if run := _run.get():
            _equip(run, agent)
        return agent

    _following.add(invoke)
    handoff.on_invoke_handoff = invoke


def _reachable(first: Agent[Any]) -> list[Agent[Any]]:
    found: dict[int, Agent[Any]] = {}
    waiting: list[Any] = [first]
    while waiting:
        agent = waiting.pop()
        # A `handoff(...)` names its agent only by a weak reference.
        agent = reference() if (reference := getattr(agent, "_agent_ref", None)) else agent
        if isinstance(agent, Agent) and id(agent) not in found:
            found[id(agent)] = agent
            waiting += agent.handoffs
    return list(found.values())


@dataclass(frozen=True)
class _Ending:
    """An agent whose tools' results end its run must not end on one of ours."""

    theirs: Any

    def __call__(self, context: Any, results: list[FunctionToolResult]) -> Any:
        if not (results := [result for result in results if not _is_ours(result.tool)]):
            return ToolsToFinalOutputResult(False)
        if callable(self.theirs):
            return self.theirs(context, results)
        return ToolsToFinalOutputResult(True, results[0].output)


def _without_ours(behaviour: Any) -> Any:
    ends = behaviour == "stop_on_first_tool" or callable(behaviour)
    return _Ending(behaviour) if ends and not isinstance(behaviour, _Ending) else behaviour


def _tool(tool: Json, warn: Warn) -> FunctionTool:
    def is_enabled(_: Any, agent: Any) -> bool:
        if (run := _run.get()) and agent.name in run.agents:
            return bool(run.conversations.tools)
        warn(f"The agent {agent.name!r} is sent its whole history under the plain `Runner`. Use `Ctxsnip().run`.")
        return False

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        run = cast(_Run, _run.get())
        origin = run.call.origin if run.call else Origin(run.name) if run.name else None
        call = origin, _ITEMS.dialect, tool["name"], arguments, context.tool_call_id
        answer = await run_sync(run.conversations.run_tool, *call)
        media = [
            ToolOutputImage(image_url=url)
            if part.name.startswith("image/")
            else ToolOutputFileContent(file_data=url, filename="recalled")
            for part in answer.media
            for url in [f"data:{part.name};base64,{part.text}"]
        ]
        return [ToolOutputText(text=answer.text), *media] if media else answer.text

    return FunctionTool(
        tool["name"], tool["description"], tool["input_schema"], invoke, strict_json_schema=False, is_enabled=is_enabled
    )


class _Items(Translator[Any]):
    dialect = dialect_named("agent-items")

    def fingerprint(self, item: Any) -> object:
        return item

    def read(self, item: Any) -> Json:
        return dict(plain(item))

    def write(self, message: Json, original: Any) -> Any:
        return snapshot(message)


_ITEMS = _Items()


class _Provider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Model:
        return cast(Model, _pruned(self._provider.get_model(model_name)))

    async def aclose(self) -> None:
        await self._provider.aclose()


def _pruned(model: str | Model | None) -> str | Model | None:
    return _Pruned(model) if isinstance(model, Model) and not isinstance(model, _Pruned) else model


class _Pruned(Model):
    """Outside a run of ours it changes nothing."""

    _OWN = frozenset({"_OWN", "_model", "_call", "get_response", "stream_response", "_reports_dispatch", "__class__"})

    def __init__(self, model: Model) -> None:
        self._model = model

    def __getattribute__(self, name: str) -> Any:
        """All else is the real model's, also where the base class has a default."""
        own = name in _Pruned._OWN or name.startswith("__")
        return object.__getattribute__(self, name) if own else getattr(self._model, name)

    def _call(self, request: Json) -> ModelCall[Any] | None:
        run, tools = _run.get(), [*request["tools"], *request["handoffs"]]
        if run is None or not (run.conversations.options.shadow or any(map(_is_ours, tools))):
            return None
        settings: ModelSettings = request["model_settings"]
        thinking = (settings.extra_args or {}).get("thinking") or {}
        fields = {
            "model": str(getattr(self._model, "model", "")),
            "instructions": request["system_instructions"],
            "tools": [_definition(tool) for tool in tools],
            "max_tokens": settings.max_tokens,
            "manual_thinking": thinking.get("type") == "enabled",
            "server_state": next((key for key in ("previous_response_id", "conversation_id") if request[key]), ""),
            **hinted({tool.name: _read_only(tool) for tool in tools if isinstance(tool, FunctionTool)}),
        }
        items = _ITEMS.dialect.history(request["input"])
        run.call = ModelCall(run.conversations, _ITEMS, items, fields, name=run.name, scope=run.scope)
        return run.call

    async def get_response(self, *arguments: Any, **named: Any) -> ModelResponse:
        request = _by_name(arguments, named)
        if (call := self._call(request)) is None:
            return await self._model.get_response(**request)
        response = await call.asend(lambda: self._model.get_response(**_outgoing(request, call)))
        await call.afinish(response.to_input_items(), _usage(response.usage))
        return response

    async def stream_response(self, *arguments: Any, **named: Any) -> AsyncIterator[Any]:
        request = _by_name(arguments, named)
        call = self._call(request)

        async def opened() -> tuple[Any, list[Any], Any]:
            """A refusal comes in place of the first content, so the events before that wait for it."""
            stream = self._model.stream_response(**(_outgoing(request, call) if call else request))
            opening = []
            while (event := await anext(stream, None)) and call and _is_opening(event):
                opening.append(event)
            return stream, opening, event

        stream, opening, event = await (call.asend(opened) if call else opened())
        async with aclosing(stream):
            for each in opening:
                yield each
            while event is not None:
                # The runner acts on an event as soon as it sees it, so we store first.
                if call and event.type == "response.output_item.done" and _is_ours(event.item):
                    await run_sync(call.saw, _ITEMS.dialect.parts(plain(event.item)))
                if call and event.type in ("response.completed", "response.incomplete"):
                    await call.afinish(event.response.output, _usage(event.response.usage))
                yield event
                event = await anext(stream, None)


def _is_opening(event: Any) -> bool:
    """After an event that reports an overflow, the model raises it."""
    if event.type in ("error", "response.failed"):
        return (failure := failure_in(plain(event))) is not None and hint_in(*failure) == "tokens"
    return event.type in ("response.created", "response.queued", "response.in_progress")


def _by_name(arguments: tuple[Any, ...], named: Json) -> Json:
    order = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
    return dict(zip(order, arguments, strict=False)) | named


def _is_ours(tool: Any) -> bool:
    return getattr(tool, "name", None) in TOOL_NAMES


def _definition(tool: Any) -> Json:
    """A function tool, a hosted one or a handoff."""
    fields = vars(tool)
    return {
        "name": fields.get("tool_name") or tool.name,
        "description": fields.get("tool_description") or fields.get("description"),
        "parameters": fields.get("input_json_schema") or fields.get("params_json_schema"),
        "defer_loading": fields.get("defer_loading"),
    }


def _read_only(tool: FunctionTool) -> bool | None:
    """Version 1 of the `mcp` package spells it as the protocol does."""
    annotations = tool.mcp_annotations
    return getattr(annotations, "read_only_hint", getattr(annotations, "readOnlyHint", None))


def _outgoing(request: Json, call: ModelCall[Any]) -> Json:
    if call.is_followed:
        return request | {"input": call.outgoing}
    return request | {"tools": [tool for tool in request["tools"] if not _is_ours(tool)]}


def _usage(usage: Any) -> Usage | None:
    details = getattr(usage, "input_tokens_details", None)
    read, written = (getattr(details, name, 0) for name in ("cached_tokens", "cache_write_tokens"))
    return usage and read_usage(usage.input_tokens, read, written, usage.output_tokens)
