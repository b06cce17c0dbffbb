"""`asend`, with the real SDKs' async clients."""

import asyncio
import threading

import anthropic
import openai
import pytest

from ctxsnip import CtxsnipError, MemoryStore, Session
from tests.fakes import Anthropic, call, last_result, serve, think
from tests.harness import ANTHROPIC, CHAT, RESPONSES, dialects, noise, user

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::pytest.PytestUnraisableExceptionWarning")


def create_of(dialect, url):
    if dialect is ANTHROPIC:
        return anthropic.AsyncAnthropic(base_url=url, api_key="dummy", max_retries=0).messages.create
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0)
    return client.responses.create if dialect is RESPONSES else client.chat.completions.create


@dialects(ANTHROPIC, RESPONSES, CHAT)
def test_an_async_loop_recovers_from_an_overflow_and_recalls(dialect):
    reads = [[think(), call("Read", file_path=name)] for name in "abcdefgh"]
    fake = dialect.fake([*reads, call("recall", query="BEGIN-a")], window=15_000)
    session, history = Session(store=":memory:", dialect=dialect.name), [user("Go.")]

    async def run(create):
        while True:
            reply = await session.asend(create, dialect.head() | {dialect.key: history})
            history.extend(said := dialect.said(reply.to_dict()))
            if not (calls := dialect.calls(said)):
                return
            if session.handles(dialect.tool(made := calls[0])):
                result = await session.aexecute(made)
            else:
                result = dialect.result(made, noise(dialect.arguments(made)["file_path"], 8000))
            history.extend(dialect.answers([result]))

    with serve(fake) as server:
        asyncio.run(run(create_of(dialect, server.url)))
    assert fake.rejections and session.boundaries() and not fake.script
    assert "BEGIN-a" in last_result(fake.last) and session.totals().requests == 10


@dialects(ANTHROPIC, RESPONSES, CHAT)
def test_send_refuses_an_async_create_and_sends_nothing(dialect):
    with serve(fake := dialect.fake()) as server:
        create = create_of(dialect, server.url)

        async def own(**request):
            return await create(**request)

        for each in (create, own, lambda **request: create(**request)):
            with pytest.raises(CtxsnipError, match="asend"):
                Session(store=":memory:", dialect=dialect.name).send(each, dialect.head() | {dialect.key: [user("Hi")]})
    assert not fake.requests


def test_the_loop_goes_on_while_a_store_or_a_summariser_is_slow():
    """Each waits until the loop has run something else, which a blocked loop never would."""
    waited = []

    def wait_for_the_loop(what):
        loop.call_soon_threadsafe((ran := threading.Event()).set)
        waited.append((what, ran.wait(20)))

    class Slow(MemoryStore):
        def append(self, *arguments, **named):
            wait_for_the_loop("store")
            return super().append(*arguments, **named)

    async def create(**request):
        return fake.respond(request)

    async def run():
        session = Session(store=Slow(), window=10_000, summarise=lambda _: wait_for_the_loop("summary") or "In short.")
        history = []
        for number in range(6):
            history.append(user(noise(number, 9000)))
            history += ANTHROPIC.said(await session.asend(create, ANTHROPIC.head(), messages=history))

    fake = Anthropic(window=10_000)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        runner.run(run())
    assert set(waited) == {("store", True), ("summary", True)} and "In short." in fake.last.text


@pytest.mark.parametrize("call_id", [None, "call_0"])
def test_a_recall_reads_its_own_branch_while_another_request_is_under_way(call_id):
    fake, session = Anthropic([call("recall", query="secret").with_id(call_id)]), Session(store=":memory:")
    hello = [user("Hello."), {"role": "assistant", "content": "Hi."}]

    async def create(**request):
        return fake.respond(request)

    reply = asyncio.run(session.asend(create, ANTHROPIC.head(), messages=[*hello, user("Ada's secret is 1.")]))
    session.prepare(ANTHROPIC.head(), messages=[*hello, user("Bob's secret is 2.")])
    session.execute(reply["content"][0])

    (asked,) = [line["parentUuid"] for line in session.log() if line.get("subtype") == "tool_call"]
    assert "Ada" in str(next(line for line in session.log() if line["uuid"] == asked))


def test_a_loop_that_runs_calls_in_mid_stream_gets_each_ones_answer_though_all_have_one_id():
    fake, session, history = Anthropic(unique_ids=False), Session(store=":memory:", auto=False), [user("Go.")]

    def step(make):
        fake.then(lambda request: make(request).with_id("call_0"))
        reply = fake.respond(session.prepare(ANTHROPIC.head(), messages=history))
        (made,) = reply["content"]
        result = session.execute(made) if session.handles(made["name"]) else ANTHROPIC.result(made, noise("a"))
        session.observe(reply)
        history.extend([*ANTHROPIC.said(reply), user([result])])
        return result["content"]

    step(lambda _: call("Read", file_path="a"))
    assert "Snipped" in step(lambda request: call("snip", message_ids=[request.tag_of("BEGIN-a")]))
    assert "END-a" in step(lambda _: call("recall", query="BEGIN-a"))


def test_two_requests_at_once_each_log_their_own_response():
    fake, session = Anthropic(lambda request: f"To {request.text[:3]}"), Session(store=":memory:")

    async def run():
        both = asyncio.Barrier(2)

        async def create(**request):
            await both.wait()
            return fake.respond(request)

        await asyncio.gather(*(session.asend(create, ANTHROPIC.head(), messages=[user(x)]) for x in ("one", "two")))

    asyncio.run(run())
    lines = {line["uuid"]: line for line in session.log() if "message" in line}
    replies = [line for line in lines.values() if line["type"] == "assistant"]
    assert {
        lines[each["parentUuid"]]["message"]["content"]: each["message"]["content"][0]["text"] for each in replies
    } == {
        "one": "To one",
        "two": "To two",
    }
