"""The rules of OpenAI Responses."""

import pytest

from tests.fakes import Clock, call, raw, say, tags_in, think
from tests.openai_dialects.agents import RESPONSES, noise, user

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64," + "QUJD" * 50_000}


@pytest.fixture
def agent(start, way):
    return start(RESPONSES, way, auto=False)


def snip_around(agent, fill):
    """Snip a range that holds whatever `fill` adds, and return the next request."""
    agent.read("first")
    fill()
    agent.read("last")
    agent.snip_range("<first>", "<last>")
    seen = agent.finish()
    assert "<first>" not in seen.text
    assert "<last>" not in seen.text
    return seen


def test_reasoning_goes_with_its_successors_and_what_stays_is_unchanged(agent):
    agent.step(think("one"), say("Looking."), think("two"), call("exec", input="cat a"), results=[noise("a")])
    removed = agent.history[2:]
    agent.read("b")
    kept = agent.history[-3:-1]
    agent.snip("<a>")
    seen = agent.finish()

    assert not {item["id"] for item in removed[:-1]} & {item.get("id") for item in seen.messages}
    assert seen.messages[2:4] == kept


def test_an_async_call_stays_until_its_output_comes_and_then_goes_with_it(agent):
    job = {"type": "function_call", "call_id": "call_job", "name": "build", "arguments": "{}", "async": True}
    seen = snip_around(agent, lambda: agent.ask(think(), raw(job)) and agent.history.append(user("Meanwhile?")))
    assert job in seen.messages
    assert "interrupted" not in seen.text

    agent.history.append(RESPONSES.result(job, noise("built")))
    agent.read("c")
    agent.snip("<built>")
    assert "call_job" not in str(agent.finish().messages)


@pytest.mark.parametrize(
    "item",
    [
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "more"}]},
        {"type": "configuration_update", "reasoning": {"effort": "high"}},
        {"type": "function_call_output", "name": "notify", "output": "An output with no call."},
        {"type": "compaction", "encrypted_content": ""},
        {"type": "something_new", "value": 1},
        {"role": "developer", "content": "Mind the style."},
        user("<environment_context>\n<cwd>/project</cwd>\n</environment_context>"),
        user("<skill>\n<name>demo</name>\n</skill>"),
    ],
    ids=lambda item: item.get("type") or item["content"][:8],
)
def test_settings_instructions_and_opaque_items_stay_as_they_are(start, item):
    agent = start(RESPONSES, "library", auto=False)

    assert item in snip_around(agent, lambda: agent.history.append(item)).messages


def test_a_tool_search_stays_with_the_tools_that_it_found(agent):
    search = {"type": "tool_search_call", "call_id": "call_s", "execution": "client", "arguments": {"query": "mail"}}
    found = {"type": "tool_search_output", "call_id": "call_s", "tools": [{"type": "function", "name": "mail"}]}
    seen = snip_around(agent, lambda: agent.ask(think(), raw(search)) and agent.history.append(found))

    assert seen.messages[3:5] == [search, found]


def test_a_program_stays_with_the_calls_that_it_made(agent):
    program = {"type": "program", "id": "prog_1", "call_id": "call_p", "code": "read()", "fingerprint": "f"}
    inner = {"type": "function_call", "name": "read", "arguments": "{}", "caller": {"caller_id": "call_p"}}
    ending = {"type": "program_output", "id": "po_1", "call_id": "call_p", "result": "2", "status": "completed"}

    def run():
        agent.step(raw(program), raw(inner | {"call_id": "call_1"}), results=["one"])
        agent.step(raw(inner | {"call_id": "call_2"}), results=["two"])
        agent.step(think(), raw(ending), call("read", path="x"), results=["three"])

    seen = snip_around(agent, run)
    assert [each["call_id"] for each in seen.messages if "caller" in each] == ["call_1", "call_2"]
    assert ending in seen.messages


@pytest.mark.parametrize(
    ("made", "output"),
    [
        (
            {"type": "shell_call", "action": {"commands": ["ls"]}},
            [{"stdout": noise("a"), "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}],
        ),
        ({"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}}, noise("a")),
        (
            {"type": "function_call", "name": "look", "arguments": "{not json"},
            [{"type": "input_text", "text": "<a>"}, IMAGE],
        ),
    ],
    ids=["shell", "patch", "image"],
)
def test_every_kind_of_output_is_tagged_snipped_and_recalled(start, made, output):
    agent, made = start(RESPONSES, "library", auto=False), made | {"call_id": "call_odd"}
    agent.ask(think(), raw(made))
    agent.history.append(RESPONSES.result(made, output))
    agent.snip("<a>")
    short = agent.seen.tag_of("<a>")

    assert "call_odd" not in str(agent.finish().messages)
    assert "<a>" in agent.recall(id=short)


def test_an_image_weighs_what_the_provider_bills_for_it(start):
    agent = start(RESPONSES, "library")
    agent.history.append(user([IMAGE]))
    agent.link.session.prepare(agent.body)

    assert agent.link.session.tokens < 3000


def test_a_plain_string_is_an_input_too(agent):
    agent.link.send(agent.fields | {"input": "Hello."}, agent.headers)

    assert "Hello." in agent.seen.text


@pytest.mark.parametrize("field", ["previous_response_id", "conversation", "item_reference"])
def test_a_request_that_leans_on_the_server_passes_unchanged_and_the_user_is_told_once(agent, field):
    reply = agent.ask(say("Hello."))
    if field == "item_reference":
        agent.history[-1] = {"type": "item_reference", "id": reply["output"][0]["id"]}
    else:
        agent.fields, agent.history = agent.fields | {field: reply["id"]}, []
    for _ in range(2):
        agent.history.append(user("Go on."))
        sent = list(agent.history)
        agent.ask(say("Yes."))
        assert agent.seen.messages == sent

    assert [field in warning for warning in agent.link.warnings] == [True]


@pytest.mark.parametrize("path", ["/v1/responses/compact", "/v1/responses/input_tokens"])
def test_compacting_and_counting_get_the_current_view(start, path):
    agent = start(RESPONSES, "proxy", auto=False)
    agent.read("a", "b")
    agent.snip("<a>")
    before = agent.finish()

    assert agent.link.post(path, agent.body, agent.headers)[0] == 200
    assert agent.seen.path == path
    assert agent.seen.messages[: len(before.messages)] == before.messages
    assert tags_in(before)


def test_a_recalled_image_comes_back_as_an_image(start):
    agent = start(RESPONSES, "library", auto=False)
    agent.step(call("read", path="a.png"), results=[[{"type": "input_text", "text": "<a>"}, IMAGE]])
    agent.snip("<a>")
    agent.recall(id=agent.seen.tag_of("<a>"))

    assert IMAGE in agent.finish().messages[-1]["output"]


def test_a_kind_of_call_that_is_new_to_us_never_parts_from_its_output(start):
    agent = start(RESPONSES, "library", auto=False)
    pair = [
        {"type": "clock_call", "call_id": "call_t"},
        {"type": "clock_call_output", "call_id": "call_t", "output": "9"},
    ]
    seen = snip_around(agent, lambda: agent.ask(raw(pair[0])) and agent.history.append(pair[1]))

    assert "call_t" not in str(seen.messages)


def test_a_notice_is_not_lost_after_an_output_that_takes_no_text(start):
    clock = Clock()
    agent = start(RESPONSES, "library", clock=clock)
    agent.ask(raw({"type": "tool_search_call", "call_id": "call_s", "execution": "client", "arguments": {}}))
    agent.history.append({"type": "tool_search_output", "call_id": "call_s", "tools": []})
    for number in range(8):
        agent.step(call("read", query=f"search {number}"), results=[noise("hits")])
    agent.finish()
    clock.advance(2 * 86400)
    seen = agent.finish()

    assert agent.history[4] not in seen.messages
    assert agent.fake.requests[2].tags[-1] in seen.text
