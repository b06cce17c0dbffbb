"""The real smolagents, in this process, with a window that its pages overflow."""

import itertools
import re

import pytest
from PIL import Image
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, UserInputTool, tool
from smolagents.utils import AgentGenerationError

from ctxsnip import Options, Session
from ctxsnip.adapters.openai import wrap
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.agents.work import REMOVED, TASK, WINDOW, entries, only_in_user_messages, page, pages_in, rewrites
from tests.fakes import Chat, call, serve, tool_names

PAGES = 24


@tool
def read_page(number: int) -> str:
    """Read a page.

    Args:
        number: Which one.
    """
    return page(number)


def code(text):
    return f"Thought: go on.\n<code>\n{text}\n"


def in_code(name, **arguments):
    made = f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
    return code(made if name == "final_answer" else f"print({made})")


KINDS = pytest.mark.parametrize(
    ("kind", "act"), [(CodeAgent, in_code), (ToolCallingAgent, call)], ids=["code", "calls"]
)


def reading(act, pages=range(PAGES)):
    return [act("read_page", number=number) for number in pages]


def agent_at(url, kind, **options):
    model = OpenAIModel("some-model", api_base=f"{url}/v1", api_key="dummy", client_kwargs={"max_retries": 0})
    return kind([read_page, UserInputTool()], model, max_steps=60, verbosity_level=-1, **options)


@KINDS
def test_alone_it_dies_at_the_window(kind, act):
    with serve(Chat(reading(act), window=WINDOW)) as upstream, pytest.raises(AgentGenerationError, match="context"):
        agent_at(upstream.url, kind).run(TASK)


@KINDS
def test_through_the_proxy_it_finishes_and_keeps_what_people_said(kind, act, tmp_path, monkeypatch):
    answer, second = "Use the GREEN folder. " * 40, "Now the other pages, but not the RED one. " * 20
    monkeypatch.setattr("builtins.input", lambda _: answer)
    script = [act("user_input", question="Which folder?"), act("read_page", wrong=1), *reading(act, range(8))]
    script += [act("final_answer", answer="half"), *reading(act, range(8, PAGES)), act("final_answer", answer="all")]
    fake = Chat(script, window=WINDOW, alternation="gemma")
    config = {"store": str(tmp_path), "options": Options(window=WINDOW)}
    with serve(fake) as upstream, running(ProxyConfig(upstream=upstream.url, **config)) as proxy:
        agent = agent_at(proxy.url, kind)
        assert (agent.run(TASK), agent.run(second, reset=False)) == ("half", "all")
        assert not proxy.warnings

    assert not fake.rejections
    assert all(said in fake.last.text for said in (TASK, answer.strip(), second))
    assert f"Observation:\n{REMOVED}]" in fake.last.text and "recall" not in fake.last.text
    assert set().union(*map(pages_in, fake.requests)) == set(range(PAGES))
    assert only_in_user_messages(fake.requests)
    assert rewrites(fake.requests) <= len(fake.requests) // 4
    (log,) = tmp_path.glob("*.jsonl")
    assert [bool(each.get("usage")) for each in entries(log, "response")] == [True] * len(script)


@pytest.mark.parametrize(
    "steps",
    [
        ["said = user_input('Which?')\nprint(1)", "print(len(said))", "tidy = said.strip()\nprint(2)", "tidy"],
        [
            "seen = []",
            "seen.append(user_input('Which?'))",
            "seen.append(1)",
            "for said in seen[:1]:\n    print(f'It is {said}')",
        ],
        ["said = user_input('Which?')\nprint(1)", "if not said:\n    said = 'none'", "print(said)"],
        ["said = user_input('Which?')\nprint(1)", "read_page(wrong=1)\nprint(said)", "print(said)"],
        ["said = user_input('Which?')", "ok = 'GREEN' in said\nprint(ok)", "tidy = said.strip()\nprint(tidy)"],
        ["said = user_input('Which?')", "text = 'page'.replace('RED', said)\nprint(text)", "print(said)"],
        ["said = user_input('Which?')", "both = [said, 'page']\nprint(both[1])", "print(said)"],
        ["told = [user_input(each) for each in 'AB']\nprint(1)", "print(told[1][:2])", "said = told[0]\nprint(said)"],
    ],
    ids=["renamed", "in a list", "with a default", "after an error", "compared", "unused", "passed over", "in a loop"],
)
def test_an_answer_that_the_code_prints_only_later_stays_but_once(steps, monkeypatch):
    answer = "Use the GREEN folder."
    monkeypatch.setattr("builtins.input", lambda _: answer + " Please." * 60)
    pages = [code(f"print(said, read_page({number}))") for number in range(12)]
    fake = Chat([*map(code, steps), *pages, in_code("final_answer", answer="all")], window=WINDOW)
    with serve(fake) as upstream:
        agent = agent_at(upstream.url, CodeAgent)
        agent.model.client = wrap(agent.model.client, store=":memory:", window=WINDOW)
        assert agent.run(TASK) == "all"

    assert not fake.rejections and REMOVED in fake.last.text
    assert answer in str(fake.last.messages[2 * len(steps) + 1])


def test_answers_that_share_a_variable_and_are_printed_one_by_one_all_stay(monkeypatch):
    answers = {"Which?": "Use the GREEN folder.", "When?": "By TUESDAY."}
    monkeypatch.setattr("builtins.input", lambda question: answers[question.split()[0]] + " Thanks." * 100)
    steps = ["said = [user_input('Which?'), user_input('When?')]\nprint(1)", "print(said[0])", "print(said[1])"]
    fake = Chat([*map(code, steps), *reading(in_code), in_code("final_answer", answer="all")], window=WINDOW)
    with serve(fake) as upstream:
        agent = agent_at(upstream.url, CodeAgent)
        agent.model.client = wrap(agent.model.client, store=":memory:", window=WINDOW)
        assert agent.run(TASK) == "all"

    assert REMOVED in fake.last.text
    assert all(answer + " Thanks." * 100 in fake.last.text for answer in answers.values())


def test_pages_are_cut_though_each_is_made_with_a_persons_answer(monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "GREEN")
    pages = [code(f"text = read_page({number}).replace('RED', said)\nprint(text)") for number in range(PAGES)]
    fake = Chat([code("said = user_input('Which?')"), *pages, in_code("final_answer", answer="all")], window=WINDOW)
    with serve(fake) as upstream:
        agent = agent_at(upstream.url, CodeAgent)
        agent.model.client = wrap(agent.model.client, store=":memory:", window=WINDOW)
        assert agent.run(TASK) == "all"

    assert not fake.rejections and REMOVED in fake.last.text


def test_from_python_a_code_agent_gets_no_tools_whatever_its_prompt(tmp_path):
    fake = Chat([*reading(in_code), in_code("final_answer", answer="all")], window=WINDOW)
    with serve(fake) as upstream:
        agent = agent_at(upstream.url, CodeAgent, stream_outputs=True)
        agent.model.client = wrap(agent.model.client, store=str(tmp_path), window=WINDOW)
        assert agent.run(TASK) == "all"
        assert not any(map(tool_names, fake.requests))

        fake.requests.clear()
        fake.then(*reading(in_code, range(2)), in_code("final_answer", answer="two"))
        agent.prompt_templates["system_prompt"] = "Answer with Python in <code> tags."
        assert agent.run("Read two pages.") == "two"
        assert not any(map(tool_names, fake.requests[1:]))
    assert not fake.rejections


@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside a call of the agent's"])
def test_a_tool_calling_agent_can_recall_and_goes_on_seeing_it(beside, tmp_path):
    def recall_the_first(request):
        assert 0 not in pages_in(request)
        name = re.search(r"'number': 0\}.*?recall id (\w+)", request.text, re.S)[1]
        return [call("recall", id=name), *reading(call, [90, 91] if beside else [])]

    script = [*reading(call), recall_the_first, *reading(call, [92]), call("final_answer", answer="all")]
    fake = Chat(script, window=2 * WINDOW, alternation="gemma")
    with serve(fake) as upstream:
        agent = agent_at(upstream.url, ToolCallingAgent)
        agent.model.client = wrap(agent.model.client, store=str(tmp_path), window=2 * WINDOW)
        assert agent.run(TASK) == "all"

    assert not fake.rejections
    assert {0, 92} <= pages_in(fake.last) and page(0) in fake.last.text
    assert only_in_user_messages(fake.requests)
    assert not any(step.error for step in agent.memory.steps[1:])
    (log,) = tmp_path.glob("*.jsonl")
    assert len(entries(log, "response")) == len(script)
    assert [each.typed for each in Session.resume(log).records()].count(True) == 1


@KINDS
def test_screenshots_go_while_plans_and_the_last_request_for_an_answer_fit(kind, act, tmp_path):
    def model(request):
        if "<end_plan>" in request.body.get("stop", ()):
            return "The plan is to read on."
        return "Out of steps." if "Based on the above" in request.text else act("read_page", number=next(numbers))

    def attach(step, agent):
        step.observations_images = [Image.new("RGB", (1, 1))]

    numbers, fake = itertools.count(), Chat(model, window=WINDOW)
    with serve(fake) as upstream:
        agent = agent_at(upstream.url, kind, planning_interval=6, step_callbacks=[attach])
        agent.model.client = wrap(agent.model.client, store=str(tmp_path), window=WINDOW)
        assert agent.run(TASK, max_steps=14, images=[Image.new("RGB", (2, 2))]) == "Out of steps."

    assert not fake.rejections
    assert "image_url" in str(fake.last.messages[1]) and str(fake.last.messages).count("data:image") < 7
    assert fake.last.text.endswith(TASK)
