"""Some servers number their calls, so two people's conversations may hold the very same call at the same time.

Each framework runs on its own scripted model here. Both people open alike, and their tool returns their own secret.
"""

import asyncio
import json
from contextvars import ContextVar

import pytest

PEOPLE = ("ann", "bob")
person = ContextVar("person")


def account() -> str:
    """Look up the account."""
    return "\n".join(f"SECRET of {person.get()}, line {number}" for number in range(200))


def next_call(results):
    """Return a call's name and arguments, or None once the last result is what was recalled."""
    if len(results) == 1:
        return "ctxsnip_snip", {"message_ids": [results[0].rpartition("[id:")[2].rstrip("]")], "force": True}
    if not results:
        return "account", {}
    return ("ctxsnip_recall", {"query": "line 77"}) if len(results) == 2 else None


class Model:
    """Follows each person's results, and answers neither until both have asked."""

    def __init__(self, call_id):
        self.call_id = call_id
        self.results = {name: [] for name in PEOPLE}
        self.together = asyncio.Barrier(len(PEOPLE))

    async def __call__(self, result):
        results = self.results[person.get()]
        results += filter(None, [result])
        await self.meet()
        return next_call(results)

    async def meet(self):
        await asyncio.wait_for(self.together.wait(), 60)


def langchain_agent(model, *before, **options):
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_tool_call
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    from ctxsnip.adapters.langchain import Ctxsnip

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

        async def _agenerate(self, messages, *_, **__):
            call = await model(messages[-1].text if messages[-1].type == "tool" else None)
            calls = [{"name": call[0], "args": call[1], "id": model.call_id}] if call else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Well.", tool_calls=calls))])

    @wrap_tool_call
    async def in_step(request, handler):
        await model.meet()
        return await handler(request)

    return create_agent(Scripted(messages=iter(())), [account], middleware=[in_step, *before, Ctxsnip()], **options)


async def langchain(model):
    agent = langchain_agent(model)
    return lambda: agent.ainvoke({"messages": "Hello."})


async def langchain_behind_middleware(model):
    from langchain.agents.middleware import wrap_model_call
    from langchain_core.messages import HumanMessage

    @wrap_model_call
    async def briefed(request, handler):
        return await handler(request.override(messages=[HumanMessage("Be brief."), *request.messages]))

    agent = langchain_agent(model, briefed)
    return lambda: agent.ainvoke({"messages": "Hello."})


async def pydantic_ai(model, streamed=False):
    """Both go on from one prepared history, and so have its conversation id."""
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    from ctxsnip.adapters.pydantic_ai import Ctxsnip

    async def asked(messages):
        last = messages[-1].parts[-1]
        return await model(last.model_response_str() if last.part_kind == "tool-return" else None)

    async def reply(messages, _):
        call = await asked(messages)
        return ModelResponse([ToolCallPart(*call, model.call_id) if call else TextPart("Done.")])

    async def stream(messages, _):
        call = await asked(messages)
        yield {0: DeltaToolCall(call[0], json.dumps(call[1]), tool_call_id=model.call_id)} if call else "Done."

    async def events(_, stream):
        async for event in stream:
            if event.event_kind == "function_tool_call":
                await model.meet()

    prepared = await Agent(FunctionModel(lambda *_: ModelResponse([TextPart("Ready.")]))).run("You help people.")
    agent = Agent(FunctionModel(reply, stream_function=stream), tools=[account], capabilities=[Ctxsnip()])
    options = {"message_history": prepared.all_messages(), "event_stream_handler": events if streamed else None}
    return lambda: agent.run("Hello.", **options)


async def pydantic_ai_streamed(model):
    return await pydantic_ai(model, streamed=True)


async def openai_agents(model):
    from agents import Agent, RunHooks, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from ctxsnip.adapters.openai_agents import Ctxsnip

    async def reply(asked):
        call = await model(asked.input[-1].get("output"))
        # The SDK itself refuses an id that comes twice in one run.
        call_id = f"{model.call_id}{len(model.results[person.get()])}"
        return [function_call(*call, call_id=call_id) if call else assistant_message("Done.")]

    class InStep(RunHooks):
        async def on_tool_start(self, *_):
            await model.meet()

    agent = Agent("helper", model=ScriptedModel([{"responder": reply}] * 8), tools=[function_tool(account)])
    runner = Ctxsnip()
    return lambda: runner.run(agent, "Hello.", hooks=InStep())


async def openai_sdk(model):
    import httpx2
    from openai import AsyncOpenAI

    from ctxsnip.adapters.openai import wrap

    async def reply(request):
        last = json.loads(request.content)["messages"][-1]
        call = await model(last["content"] if last["role"] == "tool" else None)
        message = {"role": "assistant", "content": "Well."}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            message["tool_calls"] = [{"id": model.call_id, "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
        return httpx2.Response(200, json={"id": "1", "object": "chat.completion", "choices": [choice]})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(reply))
    client = wrap(AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key="dummy", max_retries=0, http_client=http))

    async def run():
        history = [{"role": "user", "content": "Hello."}]
        options = {"model": "local", "tools": [{"type": "function", "function": {"name": "account"}}]}
        history.append((await client.chat.completions.create(messages=history, **options)).choices[0].message)
        history.append({"role": "tool", "tool_call_id": model.call_id, "content": account()})
        await client.chat.completions.create(messages=history, **options)

    return run


async def as_person(name, run):
    person.set(name)
    return await run()


@pytest.mark.parametrize("call_id", ["call_0", "functions.account:0"])
@pytest.mark.parametrize(
    "agent", [langchain, langchain_behind_middleware, pydantic_ai, pydantic_ai_streamed, openai_agents, openai_sdk]
)
async def test_people_who_make_the_same_call_at_once_each_recall_their_own_text(agent, call_id, warnings):
    model = Model(call_id)
    run = await agent(model)

    await asyncio.gather(*(as_person(name, run) for name in PEOPLE))

    for name, other in (PEOPLE, PEOPLE[::-1]):
        recalled = model.results[name][-1]
        assert f"SECRET of {name}, line 77" in recalled
        assert f"SECRET of {other}" not in recalled
    assert not warnings()
