"""What one step costs through each adapter: `python -m benchmarks.adapters`.

A history starts with 10 or 300 rounds of about 670 tokens, and gains one round a step. The model answers at once and
the store is a folder. Contenders take turns step by step, so that they meet the same load.
"""

import argparse
import asyncio
import inspect
import json
import random
import statistics
import tempfile
import time
from functools import partial

import anthropic
import httpx2
import openai
from agents import Agent, RunConfig, Runner
from agents.testing import ScriptedModel, assistant_message
from langchain.agents import create_agent
from langchain.agents.middleware import ContextEditingMiddleware, ModelRequest, ModelResponse
from langchain_core import messages as lc
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import tool
from pydantic_ai import Agent as PydanticAgent, messages as pa
from pydantic_ai.models.function import FunctionModel

from ctxsnip import prices
from ctxsnip.adapters import (
    anthropic as for_anthropic,
    langchain as for_langchain,
    openai as for_openai,
    openai_agents as for_agents,
    pydantic_ai as for_pydantic,
)

MODEL, TASK = "claude-opus-5-6", "Find the fault."
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
WINDOW = 1_000_000


def read(path: str) -> str:
    """Read a file."""
    return ""


class ChatModel(GenericFakeChatModel):
    model: str = MODEL

    def bind_tools(self, tools, **_):
        return self


def one_round(number):
    """Return a call's id, its arguments and its result."""
    words = random.Random(number).choices(["port", "socket", "retry()", "config", "self.db", "error\n", "= 42"], k=385)
    return f"call_{number:020}", {"path": f"src/module{number}.py"}, " ".join(words)


def langchain_round(call_id, arguments, text):
    called = lc.AIMessage("", tool_calls=[{"id": call_id, "name": "read", "args": arguments}])
    return [called, lc.ToolMessage(text, tool_call_id=call_id)]


def middleware_alone(middleware):
    """The hook by itself, whose reply is the call that the history then gains."""
    history, model = [lc.HumanMessage(TASK)], ChatModel(messages=iter(()))
    tools = [tool(read), *getattr(middleware, "tools", ())]

    def step(number):
        reply = ModelResponse(langchain_round(*one_round(number))[:1])
        request = ModelRequest(model=model, messages=list(history), tools=tools)
        return partial(middleware.wrap_model_call, request, lambda _: reply)

    return history, langchain_round, step


def langchain(settings):
    model = ChatModel(messages=iter(lambda: "Done.", None))
    agent = create_agent(model, [read], middleware=[for_langchain.Ctxsnip(**settings)] if settings else [])
    history = [lc.HumanMessage(TASK)]
    return history, langchain_round, lambda _: partial(agent.invoke, {"messages": history})


def pydantic_ai(settings):
    async def answer(*_):
        return pa.ModelResponse([pa.TextPart("Done.")], usage=pa.RequestUsage(output_tokens=2))

    def added(call_id, arguments, text):
        called = pa.ModelResponse([pa.ToolCallPart("read", arguments, call_id)])
        return [called, pa.ModelRequest([pa.ToolReturnPart("read", text, call_id)])]

    capabilities = [for_pydantic.Ctxsnip(**settings)] if settings else []
    agent = PydanticAgent(FunctionModel(answer, model_name=MODEL), tools=[read], capabilities=capabilities)
    history = [pa.ModelRequest([pa.UserPromptPart(TASK)])]
    return history, added, lambda _: partial(agent.run, message_history=history, conversation_id="fault")


def responses_round(call_id, arguments, text):
    called = {"type": "function_call", "call_id": call_id, "name": "read", "arguments": json.dumps(arguments)}
    return [called, {"type": "function_call_output", "call_id": call_id, "output": text}]


def openai_agents(settings):
    runner, history = for_agents.Ctxsnip(**settings) if settings else Runner, [{"role": "user", "content": TASK}]

    def step(_):
        agent = Agent("finder", model=ScriptedModel([[assistant_message("Done.")]]))
        return partial(runner.run, agent, history, run_config=RunConfig(tracing_disabled=True))

    return history, responses_round, step


def answering(body):
    return httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=body)))


def anthropic_sdk(settings):
    def added(call_id, arguments, text):
        called = {"type": "tool_use", "id": call_id, "name": "read", "input": arguments}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        return [{"role": "assistant", "content": [called]}, {"role": "user", "content": [result]}]

    http = answering({"content": [{"type": "text", "text": "Done."}]})
    middleware = [for_anthropic.Ctxsnip(**settings)] if settings else []
    client = anthropic.Anthropic(api_key="dummy", http_client=http, middleware=middleware)
    history, tools = [{"role": "user", "content": TASK}], [{"name": "read", "input_schema": SCHEMA}]
    create = partial(client.messages.create, model=MODEL, max_tokens=100, tools=tools, messages=history)
    return history, added, lambda _: create


def openai_sdk(settings):
    client = openai.OpenAI(api_key="dummy", http_client=answering({"output": []}))
    client = for_openai.wrap(client, **settings) if settings else client
    history, tools = [{"role": "user", "content": TASK}], [{"type": "function", "name": "read", "parameters": SCHEMA}]
    create = partial(client.responses.create, model="gpt-5.6", tools=tools, input=history)
    return history, responses_round, lambda _: create


async def race(contenders, rounds, steps):
    """Return each contender's milliseconds of processor time: the first step, and the median and mean of the rest."""
    taken = {name: [] for name in contenders}
    for number in range(rounds + steps + 1):
        for name, (history, added, step) in contenders.items():
            if number >= rounds:
                work, started = step(number), time.process_time()
                if inspect.isawaitable(result := work()):
                    await result
                taken[name].append((time.process_time() - started) * 1000)
            history += added(*one_round(number))
    return {name: (first, statistics.median(rest), statistics.mean(rest)) for name, (first, *rest) in taken.items()}


async def main(steps, folder):
    def settings(**more):
        return {"store": tempfile.mkdtemp(dir=folder), "window": WINDOW, **more}

    async def report(title, contenders, rounds):
        print(f"\n{f'{title}, {rounds} rounds (ms)':52}   first  median    mean")
        results = await race(contenders, rounds, steps)
        for name, figures in results.items():
            print(f"  {name:50}" + "".join(f"{figure:8.2f}" for figure in figures))
        return results

    prices.warm_up()
    for rounds in (10, 300):
        hooks = {
            "ContextEditingMiddleware": middleware_alone(ContextEditingMiddleware()),
            "ctxsnip": middleware_alone(for_langchain.Ctxsnip(**settings())),
            "ctxsnip, nothing cut": middleware_alone(for_langchain.Ctxsnip(**settings(auto=False))),
        }
        theirs, ours, _ = (await report("LangChain's hook alone", hooks, rounds)).values()
        print(f"  ctxsnip takes {ours[1] / theirs[1]:.2f} of its median")
        for make in (langchain, pydantic_ai, openai_agents, anthropic_sdk, openai_sdk):
            whole = {"without": make({}), "with": make(settings()), "with, nothing cut": make(settings(auto=False))}
            await report(f"A whole step of {make.__name__}", whole, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(parser.parse_args().steps, scratch))
