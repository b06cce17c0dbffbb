"""The rules of OpenAI Responses."""

import pytest

from tests.fakes import Clock, call, last_result, raw, say, tags_in, think
from tests.harness import RESPONSES, Library, Proxied, doors, log, noise, post, user

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64," + "QUJD" * 50_000}


@pytest.fixture
def dialect():
    return RESPONSES


@pytest.fixture
def client(client):
    client.type("Find the launch code.")
    return client


def ask_and_add(client, parts, item):
    client.ask(*parts)
    client.history.append(item)


def snip_around(client, fill):
    """Snip a range that holds whatever `fill` adds, and return the next request."""
    client.read_each("first")
    fill()
    client.read_each("last")
    client.snip_range("BEGIN-first", "BEGIN-last")
    sent = client.finish()
    assert "BEGIN-first" not in sent.text
    assert "BEGIN-last" not in sent.text
    return sent


def test_reasoning_goes_with_its_successors_and_what_stays_is_unchanged(client):
    client.play(think("one"), say("Looking."), think("two"), call("exec", input="cat a"), results=[noise("a")])
    removed = client.history[2:]
    client.read_each("b")
    kept = client.history[-3:-1]
    client.snip("BEGIN-a")
    sent = client.finish()

    assert not {item["id"] for item in removed[:-1]} & {item.get("id") for item in sent.messages}
    assert sent.messages[2:4] == kept


def test_an_async_call_stays_until_its_output_comes_and_then_goes_with_it(client):
    job = {"type": "function_call", "call_id": "call_job", "name": "build", "arguments": "{}", "async": True}
    sent = snip_around(client, lambda: ask_and_add(client, [think(), raw(job)], user("Meanwhile?")))
    assert job in sent.messages
    assert "interrupted" not in sent.text

    client.history.append(client.result(job, noise("built")))
    client.read_each("c")
    client.snip("BEGIN-built")
    assert "call_job" not in str(client.finish().messages)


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
@doors(Library)
def test_settings_instructions_and_opaque_items_stay_as_they_are(client, item):

    assert item in snip_around(client, lambda: client.history.append(item)).messages


def test_a_tool_search_stays_with_the_tools_that_it_found(client):
    search = {"type": "tool_search_call", "call_id": "call_s", "execution": "client", "arguments": {"query": "mail"}}
    found = {"type": "tool_search_output", "call_id": "call_s", "tools": [{"type": "function", "name": "mail"}]}
    sent = snip_around(client, lambda: ask_and_add(client, [think(), raw(search)], found))

    assert sent.messages[sent.messages.index(search) :][:2] == [search, found]


def test_a_program_stays_with_the_calls_that_it_made(client):
    program = {"type": "program", "id": "prog_1", "call_id": "call_p", "code": "read()", "fingerprint": "f"}
    inner = {"type": "function_call", "name": "read", "arguments": "{}", "caller": {"caller_id": "call_p"}}
    ending = {"type": "program_output", "id": "po_1", "call_id": "call_p", "result": "2", "status": "completed"}

    def run():
        client.play(raw(program), raw(inner | {"call_id": "call_1"}), results=["one"])
        client.play(raw(inner | {"call_id": "call_2"}), results=["two"])
        client.play(think(), raw(ending), call("Read", path="x"), results=["three"])

    sent = snip_around(client, run)
    assert [each["call_id"] for each in sent.messages if "caller" in each] == ["call_1", "call_2"]
    assert ending in sent.messages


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
            [{"type": "input_text", "text": "BEGIN-a"}, IMAGE],
        ),
    ],
    ids=["shell", "patch", "image"],
)
@doors(Library)
def test_every_kind_of_output_is_tagged_snipped_and_recalled(client, made, output):
    made = made | {"call_id": "call_odd"}
    client.ask(think(), raw(made))
    client.history.append(client.result(made, output))
    client.snip("BEGIN-a")
    short = client.sent.tag_of("BEGIN-a")

    assert "call_odd" not in str(client.finish().messages)
    client.recall(id=short)
    assert "BEGIN-a" in last_result(client.history)


@doors(Library)
def test_an_image_weighs_what_the_provider_bills_for_it(start):
    client = start(auto=True)
    client.type("Find the launch code.")
    client.history.append(user([IMAGE]))
    client.session.prepare(client.body())

    assert client.session.tokens < 3000


def test_a_plain_string_is_an_input_too(client):
    client.door.send(client.head | {"input": "Hello."})

    assert "Hello." in client.sent.text


@pytest.mark.parametrize("field", ["previous_response_id", "conversation", "item_reference"])
def test_a_request_that_leans_on_the_server_passes_unchanged_and_the_user_is_told_once(client, field):
    client.ask(say("Hello."))
    reply = client.reply
    if field == "item_reference":
        client.history[-1] = {"type": "item_reference", "id": reply["output"][0]["id"]}
    else:
        client.head, client.history = client.head | {field: reply["id"]}, []
    for _ in range(2):
        client.history.append(user("Go on."))
        sent = list(client.history)
        client.ask(say("Yes."))
        assert client.sent.messages == sent

    assert [field in warning for warning in client.door.warnings] == [True]


@pytest.mark.parametrize("path", ["/v1/responses/compact", "/v1/responses/input_tokens"])
@doors(Proxied)
def test_compacting_and_counting_get_the_current_view(client, path):
    client.read_each("a", "b")
    client.snip("BEGIN-a")
    before = client.finish()

    assert post(client.door.url, path, client.door.with_tools(client.body()), client.door.headers)[0] == 200
    assert client.sent.path == path
    assert client.sent.messages[: len(before.messages)] == before.messages
    assert tags_in(before)


@doors(Library)
def test_a_recalled_image_comes_back_as_an_image(client):
    client.play(call("Read", path="a.png"), results=[[{"type": "input_text", "text": "BEGIN-a"}, IMAGE]])
    client.snip("BEGIN-a")
    client.recall(id=client.sent.tag_of("BEGIN-a"))

    assert IMAGE in client.finish().messages[-1]["output"]


@doors(Library)
def test_a_kind_of_call_that_is_new_to_us_never_parts_from_its_output(client):
    pair = [
        {"type": "clock_call", "call_id": "call_t"},
        {"type": "clock_call_output", "call_id": "call_t", "output": "9"},
    ]
    sent = snip_around(client, lambda: ask_and_add(client, [raw(pair[0])], pair[1]))

    assert "call_t" not in str(sent.messages)


@doors(Library)
def test_a_notice_is_not_lost_after_an_output_that_takes_no_text(start):
    clock = Clock()
    client = start(auto=True, clock=clock)
    client.type("Find the launch code.")
    client.ask(raw({"type": "tool_search_call", "call_id": "call_s", "execution": "client", "arguments": {}}))
    client.history.append({"type": "tool_search_output", "call_id": "call_s", "tools": []})
    for number in range(8):
        client.play(call("Read", query=f"search {number}"), results=[log("hits")])
    client.finish()
    clock.advance(2 * 86400)
    sent = client.finish()

    assert client.history[4] not in sent.messages
    assert client.fake.requests[2].tags[-1] in sent.text


def test_a_custom_call_that_lost_its_output_is_answered_in_the_view(client):
    client.ask(think(), call("exec", input="rm -r build"))
    client.type("Stop.")

    assert "interrupted" in client.finish().text
