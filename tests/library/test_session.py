"""What is particular to the library: SDK objects, the caller's own data, and headless sessions."""

import copy
import gc
import inspect

import anthropic
import pytest

from ctxsnip import CtxsnipError, Session
from tests.fakes import Anthropic, call, cuts_in, serve, think, tool_names
from tests.harness import READ, Library, client_through, noise

HEAD = {"model": "claude-opus-5-6", "max_tokens": 99, "tools": [READ]}


def snip(needle):
    return [think(), lambda request: call("snip", message_ids=[request.tag_of(needle)])]


@pytest.mark.parametrize("stream", [False, True])
def test_an_sdk_loop_may_keep_the_sdks_own_objects_in_its_history(stream):
    fake = Anthropic(
        [[think(), call("Read", path="a")], [think(), call("Read", path="b")], snip("END-a"), [think(), "Done."]]
    )
    session, history = Session(store=":memory:", auto=False), [{"role": "user", "content": "Go."}]
    with serve(fake) as upstream, anthropic.Anthropic(base_url=upstream.url, api_key="dummy") as sdk:

        def streamed(**request):
            with sdk.messages.stream(**request) as events:
                return events.get_final_message()

        while True:
            response = session.send(
                streamed if stream else sdk.messages.create, HEAD, messages=history, system=anthropic.omit
            )
            history.append({"role": "assistant", "content": response.content})
            if (block := response.content[-1]).type != "tool_use":
                break
            read = {"type": "tool_result", "tool_use_id": block.id, "content": noise(block.input.get("path"))}
            history.append(
                {"role": "user", "content": [session.execute(block) if session.handles(block.name) else read]}
            )
    assert not fake.rejections and cuts_in(fake.turns) == [3] and "BEGIN-a" not in fake.last.text
    assert len([line for line in session.log() if "message" in line]) == len(history)


def test_the_callers_request_is_not_changed_and_its_later_edits_are_seen():
    session = Session(store=":memory:")
    request = copy.deepcopy(HEAD) | {"messages": [{"role": "user", "content": [{"type": "text", "text": "One."}]}]}
    before = copy.deepcopy(request)
    sent = session.prepare(request)
    assert request == before
    sent["messages"][-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
    sent["tools"].append({"name": "extra"})
    assert "cache_control" not in str(session.prepare(request)) and len(session.prepare(request)["tools"]) == 3
    request["messages"][0]["content"][0]["text"] = "Two."
    assert session.prepare(request)["messages"][0]["content"][0]["text"].startswith("Two.\n[id:")


def test_an_agents_own_recall_tool_stays_its_own():
    fake, session = Anthropic(), Session(store=":memory:")
    fake.respond(
        session.prepare(HEAD, tools=[READ | {"name": "recall"}], messages=[{"role": "user", "content": "Go."}])
    )
    assert tool_names(fake.last) == ["recall", "ctxsnip_snip", "ctxsnip_recall"]
    assert not session.handles("recall") and session.handles("ctxsnip_recall")


def test_a_request_that_is_not_understood_is_returned_untouched_with_a_warning():
    session = Session(store=":memory:")
    assert session.prepare({"messages": [5]}) == {"messages": [5]}
    assert "untouched" in session.warnings[0]


def test_a_caller_who_never_observes_still_keeps_its_thinking(tmp_path, monkeypatch):
    monkeypatch.setattr(Session, "observe", lambda *_: None)
    with client_through(Library, tmp_path) as client:
        client.explore("a", "b")
        client.snip("END-a")
        client.read("c")
        client.read("d")
    assert not client.fake.rejections and cuts_in(client.fake.turns) == [3]
    assert client.sent.messages[-2]["content"][0]["type"] == "thinking"


def test_freed_tokens_count_at_once_and_only_once(tmp_path):
    with client_through(Library, tmp_path) as client:
        client.type("Start.")
        client.read("a", size=90_000)
        client.read("b")
        client.ask()
        before = client.session.tokens
        freed = client.session.snip(client.sent.tag_of("END-a")).boundary.snip_metadata.tokens_freed
        assert client.session.tokens == pytest.approx(before - freed, abs=2) and freed > 20_000
        client.type("More.")
        client.ask()
        assert client.session.tokens == pytest.approx(client.sent.usage.prompt, abs=30)


class Headless:
    def __init__(self, store, **options):
        self.store, self.options, self.fake = store, {"auto": False, **options}, Anthropic()
        self.restart()
        self.session.add({"role": "user", "content": "Go."})

    def restart(self):
        self.session = Session("talk", store=self.store, headless=True, **self.options)

    def step(self, turn, output=None):
        self.fake.then(turn)
        block = self.session.send(lambda **request: self.fake.respond(request), HEAD)["content"][-1]
        result = {"type": "tool_result", "tool_use_id": block["id"], "content": output}
        self.session.add({"role": "user", "content": [result if output else self.session.execute(block)]})

    def read(self, name, output=None):
        self.step([think(), call("Read", path=name)], output or noise(name))


def held_by(session):
    """Return all the text that can be reached from a session."""
    seen, waiting = {}, [session]
    while waiting:
        each = waiting.pop()
        if id(each) not in seen and not isinstance(each, type) and not callable(each) and not inspect.ismodule(each):
            seen[id(each)] = each
            waiting += [*each.values()] if isinstance(each, dict) else gc.get_referents(each)
    return " ".join(
        each if isinstance(each, str) else repr(each) for each in seen.values() if isinstance(each, str | bytes)
    )


def test_a_headless_session_frees_what_is_removed_and_recalls_it_from_the_log(store):
    agent = Headless(store)
    agent.read("a")
    agent.read("b")
    assert noise("a") in held_by(agent.session)
    agent.step(snip("END-a"))
    agent.read("c")
    assert noise("a") not in held_by(agent.session) and noise("b") in held_by(agent.session)
    agent.step(call("recall", query="BEGIN-a"))
    agent.read("d")
    assert noise("a") in agent.fake.last.text and len(agent.session.history()) == 13
    assert not agent.fake.rejections and cuts_in(agent.fake.turns) == [3]


def test_a_headless_session_resumes_with_the_same_view_and_fires_no_marker_twice(store):
    agent = Headless(store)
    for name in "abcdef":
        agent.read(name)
        agent.step(snip(f"END-{name}"))
        if name in "ce":
            view = agent.session.model_view()
            agent.restart()
            assert agent.session.model_view() == view
    agent.read("g")
    assert len(agent.session.boundaries()) == 6 and "BEGIN-" not in agent.fake.last.text
    assert not agent.fake.rejections


def test_a_headless_session_can_undo_what_it_has_freed_and_hears_of_other_peoples_cuts(store):
    agent = Headless(store)
    agent.read("a")
    agent.read("b")
    agent.step(snip("END-a"))
    agent.read("c")
    agent.session.undo()
    agent.read("d")
    assert "BEGIN-a" in agent.fake.last.text
    elsewhere = Session("talk", store=store)
    elsewhere.snip(agent.fake.last.tag_of("END-b"))
    agent.read("e")
    assert "BEGIN-b" not in agent.fake.last.text
    elsewhere.undo()
    agent.read("f")
    assert "BEGIN-b" in agent.fake.last.text and not agent.fake.rejections


def test_after_a_crash_a_headless_session_repairs_the_call_that_has_no_result(tmp_path):
    agent = Headless(tmp_path)
    agent.fake.then(call("Read"))
    agent.session.send(lambda **request: agent.fake.respond(request), HEAD)
    agent.restart()
    agent.read("a")
    agent.read("b")
    assert "interrupted" in agent.fake.last.text and not agent.fake.rejections and not cuts_in(agent.fake.turns)


def test_the_two_ways_of_passing_messages_do_not_mix():
    with pytest.raises(CtxsnipError, match="headless"):
        Session(store=":memory:").add({"role": "user", "content": "Go."})
    with pytest.raises(CtxsnipError, match="add"):
        Session(store=":memory:", headless=True).prepare(HEAD, messages=[{"role": "user", "content": "Go."}])


def test_in_a_long_history_an_edit_in_place_is_sent_also_where_an_undo_brings_it_back(tmp_path):
    with client_through(Library, tmp_path, Anthropic(keep=2, binds=False)) as client:
        client.explore("a", "b")
        client.read_each(*range(260), size=40)
        client.snip("END-a")
        client.read("c")
        for name in "ab":
            client.history[client.at(f"END-{name}")]["content"][0]["content"] = f"Redacted {name}."
        assert "Redacted b." in client.finish().text and "Redacted a." not in client.sent.text
        client.session.undo()
        assert "Redacted a." in client.finish().text and client.visible == "c"
