"""The `anthropic` and `openai` SDKs, beyond what every adapter does."""

import json

import pytest

from ctxsnip import CtxsnipError, Session
from ctxsnip.store.opening import open_store
from tests import fakes
from tests.adapters import agents
from tests.adapters.agents import SCHEMA, Sdk, read
from tests.fakes import call, fail, stall, stop, think
from tests.fakes.clouds import chunk
from tests.harness.story import ANSWER, check_story, story

ASKED = {"model": "claude-opus-5-6", "max_tokens": 100, "messages": [{"role": "user", "content": "Hello."}]}
TOOLS = [{"name": "read", "input_schema": SCHEMA}]


@pytest.mark.parametrize("mode", ["sync", "sync stream"])
@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
async def test_the_bedrock_and_vertex_clients_work_alike(cloud, mode):
    import anthropic
    import httpx2

    from ctxsnip.adapters.anthropic import Ctxsnip

    fake = fakes.Anthropic(story())

    def answer(request):
        assert "claude-opus-5-6" in request.url.path
        body = json.loads(request.content) | {"model": "claude-opus-5-6"}
        if mode == "sync":
            return httpx2.Response(200, json=fake.respond(body))
        if cloud == "bedrock":
            return httpx2.Response(200, content=map(chunk, fake.stream(body)))
        return httpx2.Response(200, content=iter(fake.stream(body)), headers={"content-type": "text/event-stream"})

    options = {"middleware": [Ctxsnip()], "http_client": httpx2.Client(transport=httpx2.MockTransport(answer))}
    agent = Sdk("anthropic", "http://127.0.0.1")
    agent.clients = [
        anthropic.AnthropicBedrock(api_key="dummy", aws_region="us-east-1", **options)
        if cloud == "bedrock"
        else anthropic.AnthropicVertex(region="global", project_id="project", access_token="dummy", **options)
    ]

    assert await agent.say("Why?", mode=mode) == ANSWER
    check_story(fake)


def test_the_sdks_own_tool_runner_works(served):
    from anthropic import beta_tool

    fake, url = served("anthropic", story())
    client = Sdk("anthropic", url).clients[0]

    assert client.beta.messages.tool_runner(**ASKED, tools=[beta_tool(read)]).until_done().content[-1].text == ANSWER
    check_story(fake)


def test_a_one_off_request_goes_untouched_and_is_not_logged(served):
    fake, url = served("anthropic")

    Sdk("anthropic", url).clients[0].messages.create(**ASKED)

    assert fake.last.body == ASKED
    assert not open_store().listing()


async def test_a_token_count_gets_the_view(served):
    fake, url = served("anthropic", story())
    agent = Sdk("anthropic", url)
    await agent.say("Why?")
    messages = [*json.loads(agent.stored()), {"role": "user", "content": "Thanks."}]

    counted = agent.clients[0].messages.count_tokens(
        model=ASKED["model"], tools=TOOLS, messages=messages, extra_headers={"x-ctxsnip-conversation": "thread"}
    )

    assert counted.input_tokens < fake.turns[4].usage.prompt
    assert "NOISE-one" not in fake.last.text


@pytest.mark.parametrize("mode", ["sync", "stream"])
@pytest.mark.parametrize("provider", ["anthropic", "chat", "responses"])
async def test_a_replys_usage_is_all_that_was_billed_for_it(provider, mode, served, monkeypatch):
    fake, url = served(provider, [call("recall", query="port"), call("recall", query="host"), "Done."], min_cached=1)
    replies, asked = [], agents._asked

    async def keeping(api, final, mode, options):
        more = {"stream_options": {"include_usage": True}} if (provider, mode) == ("chat", "stream") else {}
        replies.append(await asked(api, final, mode, options | more))
        return replies[-1]

    monkeypatch.setattr(agents, "_asked", keeping)
    await Sdk(provider, url).say("Why?", mode=mode)

    (usage,) = [each.usage.model_dump() for each in replies]
    inputs = ("prompt_tokens", "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    prompt, output = (
        sum(usage.get(name) or 0 for name in inputs),
        usage.get("output_tokens") or usage["completion_tokens"],
    )
    assert len(fake.turns) == 3
    assert prompt == sum(each.usage.prompt for each in fake.turns)
    assert output == sum(each.usage.output for each in fake.turns)
    assert usage.get("total_tokens", prompt + output) == prompt + output


@pytest.mark.parametrize("mode", ["sync", "stream"])
@pytest.mark.parametrize("provider", ["anthropic", "chat", "responses"])
async def test_a_conversation_that_is_forgotten_in_mid_reply_still_gets_that_reply(provider, mode, served):
    def forgetting(*turn):
        return lambda _: agent.session("thread").forget() and turn

    fake, url = served(provider, [forgetting(think(), call("recall", query="port")), "It is 6543.", forgetting("Bye.")])
    agent = Sdk(provider, url)

    assert await agent.say("Why?", mode=mode) == "It is 6543."
    assert await agent.say("Forget me.", mode=mode) == "Bye."
    assert not fake.rejections and not open_store().listing()


@pytest.mark.parametrize("mode", ["sync", "stream"])
@pytest.mark.parametrize("provider", ["anthropic", "chat"])
async def test_a_failure_after_a_hidden_call_reaches_the_caller(provider, mode, served):
    _, url = served(provider, [call("recall", query="port"), fail(429, "Slow down.")])

    with pytest.raises(Exception, match="Slow down"):
        await Sdk(provider, url).say("Why?", mode=mode)


@pytest.mark.parametrize("mode", ["sync", "sync stream", "stream"])
@pytest.mark.parametrize("provider", ["anthropic", "chat", "responses"])
async def test_a_refusal_that_comes_after_a_200_is_retried(provider, mode):
    kind = {"anthropic": fakes.Anthropic, "chat": fakes.Chat, "responses": fakes.Responses}[provider]
    with fakes.serve(kind([call("recall", query="port"), fail(400, "Something is wrong."), ANSWER])) as upstream:
        upstream.late_errors = True

        assert await Sdk(provider, upstream.url).say("Why?", mode=mode) == ANSWER


def test_a_stream_arrives_as_it_is_written_and_closing_it_frees_the_connection(served):
    import anthropic
    import httpx2

    from ctxsnip.adapters.anthropic import Ctxsnip

    _, url = served("anthropic", [call("recall", query="port"), ["Half an answer", stall(-2)], ANSWER])
    http = httpx2.Client(limits=httpx2.Limits(max_connections=1))
    client = anthropic.Anthropic(base_url=url, api_key="dummy", http_client=http, timeout=20, middleware=[Ctxsnip()])

    with client.messages.stream(**ASKED, tools=TOOLS) as stream:
        assert "Half an answer".startswith(next(iter(stream.text_stream)))

    assert client.messages.create(**ASKED, tools=TOOLS).content[0].text == ANSWER


@pytest.mark.parametrize("mode", ["sync", "sync stream"])
async def test_an_openai_client_keeps_its_own_http_client_and_survives_with_options(mode, served):
    import httpx
    import openai

    from ctxsnip.adapters.openai import wrap

    fake, url = served("chat", story())
    agent = Sdk("chat", url)
    http = httpx.Client(headers={"x-team": "blue"})
    azure = openai.AzureOpenAI(azure_endpoint=url, api_key="dummy", api_version="2026-01-01", http_client=http)
    agent.clients = [wrap(azure).with_options(max_retries=1)]

    assert await agent.say("Why?", mode=mode) == ANSWER

    check_story(fake)
    assert fake.last.headers["x-team"] == "blue"
    assert agent.clients[0].models.list().data == []


def test_the_ready_summariser_keeps_a_chat_inside_its_window(served):
    import anthropic

    from ctxsnip.adapters.anthropic import summariser

    writer, url = served("anthropic", lambda _: [think(), "THE SUMMARY"])
    summarise = summariser(anthropic.Anthropic(base_url=url, api_key="dummy"), "claude-haiku-4-5")
    fake, session, messages = fakes.Anthropic(window=8000), Session(summarise=summarise, window=8000), []

    for number in range(12):
        messages.append({"role": "user", "content": f"Remark {number}. " + "And so on. " * 300})
        reply = session.send(lambda **body: fake.respond(body), {**ASKED, "messages": messages})
        messages.append({"role": "assistant", "content": reply["content"]})

    assert not fake.rejections
    assert "Remark 1." in writer.turns[0].text
    assert "THE SUMMARY" in fake.last.text
    assert "Remark 1." in session.recall(query="Remark 1.")


def test_half_a_summary_is_no_summary_and_an_async_client_is_refused(served):
    import anthropic

    from ctxsnip.adapters.anthropic import summariser

    _, url = served("anthropic", [["It began with", stop("max_tokens")]])

    with pytest.raises(CtxsnipError, match="max_tokens"):
        summariser(anthropic.Anthropic(base_url=url, api_key="dummy"), "claude-haiku-4-5")("A long story.")
    with pytest.raises(CtxsnipError, match="not async"):
        summariser(anthropic.AsyncAnthropic(base_url=url, api_key="dummy"), "claude-haiku-4-5")
