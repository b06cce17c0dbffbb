"""The same small agent in each framework, as a user would write it, on the real integration for each provider.

`await agent.say(text, thread, mode)` returns the answer. `agent.saved` is the framework's own store, which a new
agent may be given, and `agent.stored(thread)` all the text in it.
"""

import asyncio
import base64
import json

MODELS = {"anthropic": "claude-opus-5-6", "responses": "gpt-5.6", "chat": "gpt-4.1"}
SYSTEM = "You find faults."
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 400).decode()


def read(name: str) -> str:
    """Read a file."""
    if name == "useful":
        return "USEFUL: the port is 6543"
    return "\n".join(f"NOISE-{name} line {number} of nothing much" for number in range(150))


class LangChain:
    def __init__(self, provider, url, saved=None, *, tools=(read,), before=(), model=(), **settings):
        from langgraph.checkpoint.memory import InMemorySaver

        from ctxsnip.adapters.langchain import Ctxsnip

        self.saved = saved or InMemorySaver()
        self.model = self.chat_model(provider, url, **dict(model))
        self.graph = self.build(snip := Ctxsnip(**settings), list(tools), before)
        self.session = snip.session

    @staticmethod
    def chat_model(provider, url, **options):
        options = {"model": MODELS[provider], "api_key": "dummy", "max_retries": 0, **options}
        if provider == "anthropic":
            from langchain_anthropic import ChatAnthropic

            return ChatAnthropic(base_url=url, max_tokens=4000, **options)
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(base_url=f"{url}/v1", use_responses_api=provider == "responses", stream_usage=True, **options)

    def build(self, snip, tools, before):
        from langchain.agents import create_agent

        middleware = [*before, snip]
        return create_agent(self.model, tools, system_prompt=SYSTEM, middleware=middleware, checkpointer=self.saved)

    async def say(self, text, thread="thread", mode="async"):
        asked = {"messages": [{"role": "user", "content": text}]}, {"configurable": {"thread_id": thread}}
        if mode == "sync":
            await asyncio.to_thread(self.graph.invoke, *asked)
        elif mode == "async":
            await self.graph.ainvoke(*asked)
        else:
            assert len([piece async for piece in self.graph.astream(*asked, stream_mode="messages")]) > 2
        return self.messages(thread)[-1].text

    async def say_unnamed(self, text):
        await self.graph.copy({"checkpointer": None}).ainvoke({"messages": text})

    def messages(self, thread="thread"):
        return self.graph.get_state({"configurable": {"thread_id": thread}}).values["messages"]

    def stored(self, thread="thread"):
        return json.dumps([message.content for message in self.messages(thread)])


class LangGraph(LangChain):
    def build(self, snip, tools, before):
        from langchain_core.runnables import RunnableLambda
        from langchain_core.tools import tool
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import ToolNode, tools_condition

        tools = [tool(each) for each in tools]
        prompt = RunnableLambda(lambda state: [("system", SYSTEM), *state["messages"]])
        graph = StateGraph(MessagesState)
        graph.add_node("model", prompt | snip.bind_tools(self.model, tools) | (lambda reply: {"messages": [reply]}))
        graph.add_node("tools", ToolNode([*tools, *snip.tools]))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        return graph.compile(self.saved)


class PydanticAI:
    def __init__(self, provider, url, saved=None, *, tools=(read,), model=(), **settings):
        from pydantic_ai import Agent
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.anthropic import AnthropicProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        from ctxsnip.adapters.pydantic_ai import Ctxsnip

        options = {"max_tokens": 4000, "max_retries": 0, **dict(model)}
        name = options.pop("model", MODELS[provider])
        if provider == "anthropic":
            model = AnthropicModel(name, provider=AnthropicProvider(base_url=url, api_key="dummy"))
        else:
            kind = OpenAIResponsesModel if provider == "responses" else OpenAIChatModel
            model = kind(name, provider=OpenAIProvider(base_url=f"{url}/v1", api_key="dummy"))
        self.saved = saved or {}
        snip = Ctxsnip(**settings)
        self.agent = Agent(model, instructions=SYSTEM, tools=tools, model_settings=options, capabilities=[snip])
        self.session = snip.session

    async def say(self, text, thread="thread", mode="async"):
        from pydantic_ai import ModelMessagesTypeAdapter, UsageLimits

        history = ModelMessagesTypeAdapter.validate_json(self.saved.get(thread, b"[]"))
        options = {"message_history": history, "usage_limits": UsageLimits(request_limit=None)}
        options |= {} if history else {"conversation_id": thread}
        if mode == "sync":
            result = await asyncio.to_thread(self.agent.run_sync, text, **options)
        elif mode == "async":
            result = await self.agent.run(text, **options)
        else:
            async with self.agent.run_stream(text, **options) as result:
                output = await result.get_output()
        self.saved[thread] = result.all_messages_json()
        return output if mode == "stream" else result.output

    def stored(self, thread="thread"):
        return self.saved[thread].decode()


class OpenAIAgents:
    def __init__(self, provider, url, saved=None, *, tools=(read,), **settings):
        from agents import Agent, OpenAIProvider, RunConfig, function_tool
        from openai import AsyncOpenAI

        from ctxsnip.adapters.openai_agents import Ctxsnip

        client = AsyncOpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0)
        models = OpenAIProvider(openai_client=client, use_responses=provider == "responses")
        self.config = RunConfig(model_provider=models, tracing_disabled=True)
        self.agent = Agent("finder", instructions=SYSTEM, model=MODELS[provider], tools=[*map(function_tool, tools)])
        self.saved, self.runner, self._items = saved or {}, Ctxsnip(**settings), {}
        self.session = self.runner.session

    async def say(self, text, thread="thread", mode="async"):
        from agents import SQLiteSession

        session = self.saved.get(thread) or self.saved.setdefault(thread, SQLiteSession(thread))
        options = {"session": session, "run_config": self.config, "max_turns": 200}
        if mode == "sync":
            result = await asyncio.to_thread(self.runner.run_sync, self.agent, text, **options)
        elif mode == "async":
            result = await self.runner.run(self.agent, text, **options)
        else:
            result = self.runner.run_streamed(self.agent, text, **options)
            assert len([event async for event in result.stream_events()]) > 2
        self._items[thread] = await session.get_items()
        return result.final_output

    def stored(self, thread="thread"):
        return json.dumps(self._items[thread])


class Sdk:
    """A hand-written loop that knows only its own tool, and would fail on any other."""

    def __init__(self, provider, url, saved=None, **settings):
        self.provider, self.saved = provider, saved or {}
        if provider == "anthropic":
            from anthropic import Anthropic, AsyncAnthropic

            from ctxsnip.adapters.anthropic import Ctxsnip

            options = {"base_url": url, "api_key": "dummy", "max_retries": 0, "middleware": [Ctxsnip(**settings)]}
            self.clients = Anthropic(**options), AsyncAnthropic(**options)
            self.session = options["middleware"][0].session
        else:
            from openai import AsyncOpenAI, OpenAI

            from ctxsnip.adapters.openai import session, wrap

            options = {"base_url": f"{url}/v1", "api_key": "dummy", "max_retries": 0}
            self.clients = [wrap(kind(**options), **settings) for kind in (OpenAI, AsyncOpenAI)]
            self.session = lambda name: session(self.clients[1], name)

    async def say(self, text, thread="thread", mode="async"):
        history = [*json.loads(self.saved.get(thread, "[]")), {"role": "user", "content": text}]
        client = self.clients[mode in ("async", "stream")]
        options = {"model": MODELS[self.provider], "extra_headers": {"X-Ctxsnip-Conversation": thread}}
        step = getattr(self, f"_{self.provider}")
        while (answer := await step(client, history, mode, options)) is None:
            pass
        self.saved[thread] = json.dumps(history, default=_as_sent)
        return answer

    def stored(self, thread="thread"):
        return self.saved[thread]

    async def say_unnamed(self, text):
        await self.say(text, thread="")

    async def _anthropic(self, client, history, mode, options):
        tools = [{"name": "read", "input_schema": SCHEMA}]
        options = {"system": SYSTEM, "max_tokens": 4000, "tools": tools, "messages": history, **options}
        reply = await _asked(client.messages, "get_final_message", mode, options)
        history.append({"role": "assistant", "content": reply.content})
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            return reply.content[-1].text
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": _run(c.name, c.input)} for c in calls]
        return history.append({"role": "user", "content": results})

    async def _responses(self, client, history, mode, options):
        tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
        options = {"instructions": SYSTEM, "tools": tools, "input": history, **options}
        reply = await _asked(client.responses, "get_final_response", mode, options)
        history += reply.output
        calls = [item for item in reply.output if item.type == "function_call"]
        for call in calls:
            output = _run(call.name, json.loads(call.arguments))
            history.append({"type": "function_call_output", "call_id": call.call_id, "output": output})
        return None if calls else reply.output_text

    async def _chat(self, client, history, mode, options):
        tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
        options = {"tools": tools, "messages": [{"role": "system", "content": SYSTEM}, *history], **options}
        reply = (await _asked(client.chat.completions, "get_final_completion", mode, options)).choices[0].message
        history.append(reply)
        for call in reply.tool_calls or ():
            output = _run(call.function.name, json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": output})
        return None if reply.tool_calls else reply.content


def _as_sent(value):
    return value.model_dump(mode="json", exclude_unset=True, exclude=getattr(value, "__api_exclude__", None))


def _run(name, arguments):
    return {"read": read}[name](**arguments)


async def _asked(api, final, mode, options):
    if mode == "sync":
        return api.create(**options)
    if mode == "async":
        return await api.create(**options)
    if mode == "sync stream":
        with api.stream(**options) as stream:
            return getattr(stream, final)()
    async with api.stream(**options) as stream:
        return await getattr(stream, final)()
