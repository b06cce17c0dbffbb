"""LangChain and LangGraph: `create_agent(model, tools, middleware=[Ctxsnip()])`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack

from ctxsnip.adapters.conversations import Adapter, Conversations, needing
from ctxsnip.conversation.keywords import Keywords
from ctxsnip.conversation.pool import Origin
from ctxsnip.core.codec import Json
from ctxsnip.core.tools import TOOL_NAMES

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.chat_models import init_chat_model
    from langchain.tools import ToolRuntime
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
    from langchain_core.runnables import Runnable, RunnableLambda, ensure_config
    from langchain_core.tools import BaseTool, StructuredTool

    from ctxsnip.adapters.langchain import summarising
    from ctxsnip.adapters.langchain.messages import (
        Messages,
        as_messages,
        fields_of,
        is_summary,
        system_for_an_hour,
        tool_content,
        tool_for_an_hour,
        usage_of,
    )
    from ctxsnip.adapters.model_call import ModelCall

_MESSAGES = Messages()


class Ctxsnip(Adapter, AgentMiddleware[Any, Any, Any]):
    """List it last, so that it sees what other middleware has made of a request. A thread is a conversation."""

    def __init__(self, model: BaseChatModel | str | None = None, /, **settings: Unpack[Keywords]) -> None:
        """Given the agent's model, it takes the summariser's place, and summarises only where cuts cannot make room."""
        windows = {}
        if model is not None:
            model = init_chat_model(model) if isinstance(model, str) else model
            windows = {"": summarising.trigger(model)}
            settings.setdefault("summarise", summarising.summariser(model))
        self._replaces_summariser = model is not None
        self._conversations = Conversations("langchain", lambda _: False, windows, **settings)
        self.tools = [self._tool(tool) for tool in self._conversations.tools]

    @property
    def name(self) -> str:
        """deepagents replaces its own middleware with any of the same name. Shadow mode must leave it at work."""
        replaces = self._replaces_summariser and not self._conversations.options.shadow
        return summarising.NAME if replaces else super().name

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        call = self._call(request)
        response = call.send(lambda: handler(_outgoing(request, call)))
        call.finish(response.result[:1], usage_of(response.result[0]))
        return _with_origin(response, call)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        call = self._call(request)
        response = await call.asend(lambda: handler(_outgoing(request, call)))
        await call.afinish(response.result[:1], usage_of(response.result[0]))
        return _with_origin(response, call)

    def bind_tools(
        self, model: BaseChatModel, tools: Sequence[BaseTool | Json], **settings: Any
    ) -> Runnable[Any, BaseMessage]:
        """For a graph of your own, in place of `model.bind_tools`. Give the graph's ToolNode `self.tools` too."""

        def request_for(given: Any) -> ModelRequest[Any]:
            messages: list[Any] = as_messages(given)
            system = messages.pop(0) if messages and isinstance(messages[0], SystemMessage) else None
            declared = [*(tool for tool in tools if not _is_ours(tool)), *self.tools]
            return ModelRequest(
                model=model, messages=messages, system_message=system, tools=declared, model_settings=settings
            )

        def bound(request: ModelRequest[Any]) -> tuple[Runnable[Any, Any], list[BaseMessage]]:
            messages: list[BaseMessage] = [*filter(None, [request.system_message]), *request.messages]
            return model.bind_tools(request.tools, **request.model_settings), messages

        def handle(request: ModelRequest[Any]) -> ModelResponse[Any]:
            runnable, messages = bound(request)
            return ModelResponse([runnable.invoke(messages)])

        async def ahandle(request: ModelRequest[Any]) -> ModelResponse[Any]:
            runnable, messages = bound(request)
            return ModelResponse([await runnable.ainvoke(messages)])

        async def ainvoke(given: Any) -> BaseMessage:
            return (await self.awrap_model_call(request_for(given), ahandle)).result[0]

        return RunnableLambda(lambda given: self.wrap_model_call(request_for(given), handle).result[0], ainvoke)

    def _call(self, request: ModelRequest[Any]) -> ModelCall[BaseMessage]:
        leading = _leading(request)
        fields = fields_of(request.model, request.system_message, request.tools, request.model_settings)
        fields["instructions"] += [message.text for message in leading]
        name, scope = _thread()
        messages = request.messages[len(leading) :]
        if messages and is_summary(messages[0]) and not self._replaces_summariser:
            self._conversations.warn(summarising.STILL_FIRES)
        return ModelCall(self._conversations, _MESSAGES, messages, fields, name=name, scope=scope)

    def _tool(self, tool: Json) -> BaseTool:
        def run(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str | list[Json]:
            call_id = runtime.tool_call_id or ""
            origin = _origin(runtime.state, call_id)
            return tool_content(
                self._conversations.run_tool(origin, _MESSAGES.dialect, tool["name"], arguments, call_id)
            )

        # In an async graph, LangChain runs a plain function in a thread.
        return StructuredTool(
            name=tool["name"], description=tool["description"], args_schema=tool["input_schema"], func=run
        )


def _thread() -> tuple[str | None, str]:
    """Return the conversation's name, or for a subagent, which shares its parent's thread, only a scope."""
    configured = ensure_config().get("configurable", {})
    if (thread := configured.get("thread_id")) is None:
        return None, ""
    return (None, f"{thread}.") if "|" in configured.get("checkpoint_ns", "") else (str(thread), "")


def _with_origin(response: ModelResponse[Any], call: ModelCall[BaseMessage]) -> ModelResponse[Any]:
    """Only the reply itself goes from a model's node to a tool's, which may run in another process."""
    reply, *rest = response.result
    if not call.origin or not any(each["name"] in TOOL_NAMES for each in getattr(reply, "tool_calls", ())):
        return response
    metadata = reply.response_metadata | {"ctxsnip": call.origin._asdict()}
    return replace(response, result=[reply.model_copy(update={"response_metadata": metadata}), *rest])


def _origin(state: Any, call_id: str) -> Origin | None:
    """A graph's state is its messages, or holds them under a name of its own."""
    values = [state] if isinstance(state, list) else (state if isinstance(state, dict) else vars(state)).values()
    for messages in (value for value in values if isinstance(value, list)):
        reply = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
        noted = reply and reply.response_metadata.get("ctxsnip")
        if reply and noted and any(call["id"] == call_id for call in reply.tool_calls):
            return Origin(**noted)
    name, _ = _thread()
    return Origin(name) if name else None


def _leading(request: ModelRequest[Any]) -> list[Any]:
    """Return the system messages that open the history. They belong to the system prompt."""
    count = next((at for at, each in enumerate(request.messages) if not isinstance(each, SystemMessage)), 0)
    return request.messages[:count]


def _is_ours(tool: BaseTool | Json) -> bool:
    return getattr(tool, "name", None) in TOOL_NAMES


def _outgoing(request: ModelRequest[Any], call: ModelCall[BaseMessage]) -> ModelRequest[Any]:
    if not call.is_followed:
        return request.override(tools=[tool for tool in request.tools if not _is_ours(tool)])
    changes: Json = {"messages": [*_leading(request), *call.outgoing]}
    if "breakpoints" in call.raised:
        changes["system_message"] = system_for_an_hour(request.system_message)
        changes["tools"] = [tool_for_an_hour(tool) for tool in request.tools]
    if "tail_breakpoint" in call.raised:
        changes["model_settings"] = request.model_settings | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    return request.override(**changes)
