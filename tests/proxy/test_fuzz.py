"""The parsers that are our own, against the standard library and against noise."""

import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from ctxsnip import CtxsnipError, Session
from ctxsnip.core.errors import NotUnderstood
from ctxsnip.store.memory import MemoryStore
from ctxsnip.wire import bodies
from ctxsnip.wire.events import EventReader
from tests.harness import Library, client_through

fuzz = settings(
    derandomize=True, deadline=None, max_examples=150, database=None, suppress_health_check=list(HealthCheck)
)

texts = st.lists(
    st.sampled_from(['"', "\\", "\\u", "d83d", "\ud83d", '},{"role"', "]}", ",", "\n", "é", "x"]), max_size=5
).map("".join)
keys = st.sampled_from(["role", "type", "messages", "content", 'a"b', "é"])
values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)
messages = st.lists(
    st.builds(lambda rest: {"role": "user"} | rest, st.dictionaries(keys, values, max_size=2)), min_size=1, max_size=9
)
styles = st.sampled_from([{"separators": (",", ":")}, {}, {"indent": 1}])


def rejoined(body):
    joined = bodies.join(body, body.messages, {})
    data = b"".join(joined.chunks(40))
    assert len(data) == len(joined)
    return json.loads(data)


@pytest.fixture(params=[30, 1 << 20], ids=["in stretches", "whole"])
def stretch(request, monkeypatch):
    monkeypatch.setattr(bodies, "_STRETCH", request.param)


@fuzz
@given(values, messages, messages, values, styles)
def test_splitting_a_body_and_its_successor_agrees_with_the_standard_parser(stretch, before, first, more, after, style):
    last = None
    for history in (first, first + more, first[:-1] + more):
        value = {"model": before, "messages": history, "tools": [{"type": 1}, {"type": after}]}
        data = json.dumps(value, **style).encode()
        last = bodies.split(data, "messages", last if last and last.is_continued_by(data) else None)
        assert [json.loads(message) for message in last.messages] == history and rejoined(last) == value


@fuzz
@given(
    messages,
    st.integers(0, 400),
    st.integers(0, 3),
    st.sampled_from([b"", b",", b"]", b"}", b'"', b"\\", b"\xff", b',"messages":[1]']),
)
def test_a_mangled_body_is_refused_or_read_as_the_standard_parser_would(stretch, history, at, length, inserted):
    data = json.dumps({"model": "m", "messages": history, "tools": []}).encode()
    last, at = bodies.split(data, "messages"), at % len(data)
    data = data[:at] + inserted + data[at + length :]
    with contextlib.suppress(NotUnderstood):
        body = bodies.split(data, "messages", last if last.is_continued_by(data) else None)
        # Bytes that are not UTF-8 are found out later, when a message is decoded.
        assert b"\xff" in data or rejoined(body) == json.loads(data)


@fuzz
@given(
    st.lists(st.dictionaries(keys, values, max_size=2), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 50),
    st.binary(max_size=20),
)
def test_events_are_the_same_wherever_the_chunks_end(events, end, size, junk):
    stream = "".join(f": ping{end}event: x{end}data: {json.dumps(event)}{end}{end}" for event in events).encode()
    stream, reader = b"data: ?" + junk.replace(b"data:", b"") + b"\n\n" + stream, EventReader()
    assert [event for at in range(0, len(stream), size) for event in reader.feed(stream[at : at + size])] == events


@pytest.fixture(scope="module")
def log_lines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    with client_through(Library, folder) as client:
        client.explore("a", "b")
        client.snip("END-a")
        client.read("c")
    return (folder / "talk.jsonl").read_bytes().splitlines(keepends=True)


def opened(lines):
    store = MemoryStore()
    store.append("talk", lines, 0)
    return Session("talk", store=store)


@fuzz
@given(st.data())
def test_a_mangled_log_opens_or_is_reported(log_lines, data):
    lines = list(log_lines)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(lines) - 1))
        entry, other = json.loads(lines[at]), json.loads(data.draw(st.sampled_from(log_lines)))
        key = data.draw(st.sampled_from(sorted(entry) or ["type"]))
        changed = data.draw(st.sampled_from([entry | {key: other["uuid"]}, entry | {key: data.draw(values)}, other]))
        changed = {name: value for name, value in changed.items() if name != key or data.draw(st.booleans())}
        lines[at] = json.dumps(changed, separators=(",", ":")).encode() + b"\n"
    with contextlib.suppress(CtxsnipError):
        session = opened(lines)
        assert len(session.history()) == len(session.records())
        assert isinstance(session.model_view(), list) and session.recall(query="BEGIN")


@fuzz
@given(
    st.sampled_from(["snip", "recall"]),
    values | st.dictionaries(st.sampled_from(["from", "to", "message_ids", "force", "id", "query", "page"]), values),
)
def test_any_arguments_get_an_answer(log_lines, tool, arguments):
    assert 0 < len(opened(log_lines).answer(tool, arguments, "toolu_new").text) <= 40_000
