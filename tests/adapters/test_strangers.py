"""One adapter serves many people who give no id, open alike and do the same. None is sent another's text."""

import functools
import re
import statistics
import threading
from itertools import cycle

import pytest

from tests.adapters.agents import LangChain
from tests.fakes import call, exchanges_in, say
from tests.harness import ANTHROPIC, CHAT, RESPONSES, noise
from tests.harness.crowd import (
    CLEARED,
    IDS,
    PLACES,
    SUMMARIES,
    Person,
    check_own,
    contents,
    interleaved,
    mingle,
    reads_in,
    secrets_in,
    snip_newest,
)
from tests.harness.work import CountingStore, lines_run


class Sdk:
    """A door, as those of the harness are, through the `anthropic` or the `openai` adapter."""

    own_tools = True

    def __init__(self, served, dialect, **settings):
        self.dialect, self.settings = dialect, {"store": CountingStore(), "auto": False} | settings
        self.fake, self.url = served(dialect.name, unique_ids=False)
        self.restart()

    def restart(self):
        if self.dialect.name == "anthropic":
            from anthropic import Anthropic

            from ctxsnip.adapters.anthropic import Ctxsnip

            self.sdk = Anthropic(
                base_url=self.url, api_key="dummy", max_retries=0, middleware=[Ctxsnip(**self.settings)]
            )
        else:
            from openai import OpenAI

            from ctxsnip.adapters.openai import wrap

            self.sdk = wrap(OpenAI(base_url=self.url, api_key="dummy", max_retries=0), **self.settings)

    def send(self, body):
        return self.sdk.post(self.fake.path, body=body, cast_to=object)


@pytest.mark.parametrize(
    ("dialect", "ids"), [*zip([ANTHROPIC] * len(IDS), IDS, strict=True), *zip(cycle([RESPONSES, CHAT]), IDS)], ids=str
)
def test_in_a_crowd_behind_an_sdk_each_is_sent_only_their_own_text(served, dialect, ids, warnings):
    door = Sdk(served, dialect)
    mingle([Person(door, dialect, number, place, ids) for number, place in enumerate(PLACES * 2)], f"{dialect} {ids}")
    assert not door.fake.rejections and not warnings()


@pytest.mark.parametrize(("dialect", "ids"), [(ANTHROPIC, "padded"), (RESPONSES, "random"), (CHAT, "call_0")], ids=str)
def test_a_summary_is_made_of_one_persons_text_and_sent_only_to_them(served, dialect, ids):
    summarised = []

    def summarise(text):
        summarised.append(secrets_in(text))
        return f"A summary: {' '.join(summarised[-1])}"

    door = Sdk(served, dialect, auto=True, window=12_000, summarise=summarise)
    people = [Person(door, dialect, place, place, ids) for place in ("typed", "result", "arguments")]
    for number in range(16):
        for person in people:
            person.has_snipped = True
            person.read_file()
            person.respond(say(noise(number, 2000)))
            person.type(f"{noise(-number, 1500)} {person.held_in('typed')}")
            for thread in threading.enumerate():
                if thread.name == "ctxsnip-summary":
                    thread.join(5)
    assert all(len(secrets) <= 1 for secrets in summarised)
    for person in people:
        person.tell()
        assert f"A summary: {person.secret}" in person.sent.text


def test_a_request_late_among_many_who_open_alike_is_no_more_work_than_an_early_one(served):
    door = Sdk(served, CHAT, auto=True)

    def visit(number):
        person = Person(door, CHAT, number)
        person.read_file()
        person.tell()

    work = [lines_run(visit, number) if number < 15 or number >= 140 else visit(number) for number in range(150)]
    assert statistics.median(work[140:]) < 1.3 * statistics.median(work[5:15])


# The frameworks. Each `run` takes a history in the framework's own form, and returns it with one more turn.


class Visitor:
    ACTS = ("tell", "read", "snip", "recall", "go_back", "rewrite", "summarise", "restart")

    def __init__(self, name, place):
        self.secret, self.place = f"SECRET-{name}", place
        # The history after each turn, and the paths that were read by then.
        self.turns = [([], [])]

    def held_in(self, place):
        return self.secret if place == self.place else ""


class Framework:
    def __init__(self, provider, url):
        self.provider, self.url, self.settings = provider, url, {"store": CountingStore(), "auto": False}
        self.secret = self.system = ""
        self.restart()

    def tool(self):
        def read(name: str) -> str:
            """Read a file."""
            return contents(name, self.secret)

        return read


def cleared(text):
    return re.sub(r"SECRET-\w+", "", CLEARED if text.startswith("Contents of") else text)


class WithLangChain(Framework):
    def restart(self):
        from langchain.agents import create_agent

        from ctxsnip.adapters.langchain import Ctxsnip

        model, snip = LangChain.chat_model(self.provider, self.url), Ctxsnip(**self.settings)
        self.agent = functools.cache(
            lambda system: create_agent(model, [self.tool()], system_prompt=system, middleware=[snip])
        )

    async def run(self, history, words):
        return self.agent(self.system).invoke({"messages": [*history, ("user", words)]})["messages"]

    def rewritten(self, history):
        return [
            each if each.type == "ai" else each.model_copy(update={"content": cleared(each.text)}) for each in history
        ]


class WithPydanticAI(Framework):
    """All go on from one prepared history, and so have its conversation id, which none of them chose."""

    prepared = None

    def restart(self):
        from tests.adapters.agents import PydanticAI

        self.agent = PydanticAI(self.provider, self.url, tools=[self.tool()], **self.settings).agent

    async def run(self, history, words):
        from pydantic_ai import Agent, ModelResponse, TextPart
        from pydantic_ai.models.function import FunctionModel

        if not self.prepared:
            greeter = Agent(FunctionModel(lambda *_: ModelResponse([TextPart("Ready.")])))
            self.prepared = (await greeter.run("You help people.")).all_messages()
        result = await self.agent.run(words, message_history=history or self.prepared, instructions=self.system)
        return result.all_messages()

    def rewritten(self, history):
        from dataclasses import replace

        return [
            replace(each, parts=[replace(part, content=cleared(str(part.content))) for part in each.parts])
            if each.kind == "request"
            else each
            for each in history
        ]


class WithOpenAIAgents(Framework):
    def restart(self):
        from tests.adapters.agents import OpenAIAgents

        self.made = OpenAIAgents(self.provider, self.url, tools=[self.tool()], **self.settings)

    async def run(self, history, words):
        agent, items = self.made.agent.clone(instructions=self.system), [*history, {"role": "user", "content": words}]
        return (await self.made.runner.run(agent, items, run_config=self.made.config)).to_input_list()

    def rewritten(self, history):
        keys = ("content", "output")
        return [each | {key: cleared(each[key]) for key in keys if isinstance(each.get(key), str)} for each in history]


@pytest.mark.parametrize(
    ("kind", "provider", "ids"),
    [
        (WithLangChain, "anthropic", "padded"),
        (WithLangChain, "responses", "random"),
        (WithLangChain, "chat", "call_0"),
        (WithPydanticAI, "anthropic", "random"),
        (WithPydanticAI, "responses", "padded"),
        (WithPydanticAI, "chat", "by tool"),
        # This SDK itself refuses an id that comes twice in one run.
        (WithOpenAIAgents, "responses", "padded"),
        (WithOpenAIAgents, "responses", "random"),
        (WithOpenAIAgents, "chat", "by tool"),
    ],
)
async def test_in_a_crowd_behind_a_framework_each_is_sent_only_their_own_text(served, kind, provider, ids, warnings):
    fake, url = served(provider, unique_ids=False, **({"binds": False} if provider == "anthropic" else {}))
    framework = kind(provider, url)
    people = [Visitor(number, place) for number, place in enumerate(["result", *PLACES, "typed"])]

    async def turn(person, words, *calls, secret=""):
        history, paths = person.turns[-1]
        paths = paths + [each.arguments["name"] for each in calls if getattr(each, "name", "") == "read"]

        def numbered(number, each):
            def made(request):
                part = each(request) if callable(each) else each
                return part.with_id(IDS[ids](part.name, 3 * len(person.turns) + number))

            return made

        first, fake.script[:] = len(fake.requests), [*map(numbered, range(3), calls), "How can I help?"]
        framework.secret = secret or person.held_in("result")
        framework.system = f"You are the help desk. {person.held_in('system')}"
        person.turns.append((await framework.run(history, words), paths))
        for request in fake.requests[first:]:
            check_own(request, person.secret, paths)

    recall = call("recall", query="SECRET")
    for person in people:
        await turn(person, "Hi")
    for person, act, chance in interleaved(f"{kind.__name__} {provider} {ids}", people, Visitor.ACTS, 8):
        read = call("read", name=f"order{len(person.turns[-1][1])} {person.held_in('arguments')}")
        words = f"Look at my order. {person.held_in('typed')}"
        if act == "go_back":
            del person.turns[max(2, len(person.turns) - chance.randint(1, 2)) :]
        elif act == "rewrite":
            person.turns[-1] = framework.rewritten(person.turns[-1][0]), person.turns[-1][1]
        elif act == "summarise":
            del person.turns[1:]
            await turn(person, chance.choice(SUMMARIES), recall)
        elif act == "restart" and person is people[0]:
            framework.restart()
        else:
            await turn(person, words, *{"read": [read], "snip": [read, snip_newest], "recall": [recall]}.get(act, []))
    for person in people:
        await turn(person, "My receipt?", call("read", name="receipt"), snip_newest, secret=f"paid {person.secret}")
    for person in people:
        await turn(person, "How did I pay?", call("recall", query="paid"))
        assert f"paid {person.secret}" in exchanges_in(fake.last)[-1][2]
        assert not any("paid" in result for _, result in reads_in(fake.last)), "The snip was lost."
    assert not fake.rejections and not warnings()
