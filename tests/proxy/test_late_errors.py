"""Errors that come after a 200, in a stream or as the whole body."""

import contextlib
import http.client
import json

import pytest

from ctxsnip.wire.errors import failure_in
from ctxsnip.wire.events import EventReader
from tests.fakes import call, fail, stall
from tests.harness import Proxied, client_through, post


@pytest.fixture
def client(dialect, tmp_path):
    with client_through(Proxied, tmp_path, dialect=dialect, auto=True) as client:
        client.explore(*"abcdef")
        client.door.upstream.late_errors = True
        yield client


def body_of(client, stream):
    return client.door.with_tools(client.body()) | {"stream": stream}


def send(client, stream):
    status, data, _ = post(client.door.url, client.fake.path, body_of(client, stream), client.door.headers)
    assert status == 200
    return data


@contextlib.contextmanager
def waiting_after_the_opening(client):
    """Yield the response, and what the client has of it while the provider has yet to refuse."""
    gate = client.door.upstream.before_error = stall(2)
    with contextlib.closing(http.client.HTTPConnection(client.door.url.removeprefix("http://"))) as connection:
        connection.request("POST", client.fake.path, json.dumps(body_of(client, True)), client.door.headers)
        response, opening = connection.getresponse(), b""
        while opening.count(b"\n\n") < 2:
            opening += response.read1()
        gate.release()
        yield response, opening


def overflow(client):
    client.fake.window = client.sent.usage.prompt
    client.fake.script[:] = [["Here it is. ", call("Read", file_path="g")]]


def test_an_overflow_in_a_whole_body_is_retried_smaller(client):
    overflow(client)
    assert json.loads(send(client, False)) == client.sent.reply
    assert client.fake.rejections


@pytest.mark.parametrize("stream", [False, True])
def test_an_overflow_that_is_called_a_server_error_is_retried_smaller(client, stream):
    error = {"type": "error", "error": {"code": 500, "type": "server_error", "message": "Context size exceeded."}}
    client.fake.script[:] = [fail(500, error), "Here it is."]
    assert b"exceeded" not in send(client, stream) and client.sent.reply


def test_the_opening_is_not_held_back_and_the_retry_continues_it(client):
    overflow(client)
    with waiting_after_the_opening(client) as (response, opening):
        data = opening + response.read()

    assert opening == b"".join(client.door.upstream.refused[0][:2])
    events = list(EventReader().feed(data))
    assert not any(map(failure_in, events))
    assert data.count(b"event: message_start") + data.count(b"event: response.created") <= 1
    assert len({(each.get("response") or each).get("id") for each in events} - {None}) <= 1
    numbers = [each["sequence_number"] for each in events if "sequence_number" in each]
    assert numbers == list(range(len(numbers)))
    assert client.dialect.calls(client.dialect.said(client.sent.reply)) and b"Read" in data
    assert "Here it is." in json.dumps(client.session.history()[-2:])


def test_when_nothing_helps_the_client_gets_the_providers_own_events(client):
    client.fake.window = 10
    with waiting_after_the_opening(client) as (response, opening):
        data = opening + response.read()

    first, *retries = client.door.upstream.refused
    assert retries
    # Only the retries' pings come between.
    assert data.startswith(b"".join(first[:2])) and data.endswith(b"".join(first[2:]))
    assert [each for each in EventReader().feed(data) if each != {"type": "ping"}] == [
        each for each in EventReader().feed(b"".join(first)) if each != {"type": "ping"}
    ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", ["overloaded_error", "rate_limit_error", "server_error"])
def test_the_providers_own_troubles_are_relayed_at_once(client, kind, stream):
    error, before = {"type": "error", "error": {"type": kind, "message": "Not now."}}, len(client.fake.requests)
    client.fake.script[:] = [fail(500, error)]
    data = send(client, stream)

    assert data == (b"".join(client.door.upstream.refused[0]) if stream else json.dumps(error).encode())
    assert len(client.fake.requests) == before + 1 and not client.door.warnings


@pytest.mark.parametrize(
    ("event", "status"),
    [
        ({"type": "error", "code": "context_length_exceeded", "message": "Too long."}, 400),
        ({"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded"}}}, 429),
        ({"error": {"type": "server_error", "code": "context_length_exceeded"}}, 400),
        ({"error": {"code": 502}, "choices": [{"delta": {"content": ""}, "finish_reason": "error"}]}, 502),
        ({"object": "error", "code": 400, "message": "Too long."}, 400),
        ({"type": "error", "error": {"type": "request_too_large"}}, 413),
        ({"error": "Model is overloaded"}, 529),
        ({"error": "Input too long"}, 400),
    ],
)
def test_an_error_has_the_status_that_it_would_have_had(event, status):
    assert failure_in(event).status == status
