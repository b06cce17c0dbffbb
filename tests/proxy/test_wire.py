"""What passes through, and where it goes."""

import gzip
import json
import socket
import stat

import anthropic
import pytest

from ctxsnip import CtxsnipError
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.fakes import Anthropic, call, cuts_in, extends, fail, serve, stall, think
from tests.harness import READ, mcp, noise, post

HELLO = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/", "/gateway/anthropic", "/v1/account/anthropic/"])
def test_any_spelling_of_the_upstream_works(suffix):
    fake = Anthropic()
    with serve(fake) as upstream, running(ProxyConfig(upstream=upstream.url + suffix)) as proxy:
        assert post(proxy.url, "/v1/messages?beta=true", HELLO)[0] == 200
    assert fake.last.path == suffix.rstrip("/").removesuffix("/v1") + "/v1/messages?beta=true"


@pytest.mark.parametrize(
    ("upstream", "path", "headers", "target"),
    [
        (None, "/v1/messages", {}, "https://api.anthropic.com/v1/messages"),
        (None, "/chat/completions", {}, "https://api.openai.com/v1/chat/completions"),
        (None, "/v1/models", {"anthropic-version": "1"}, "https://api.anthropic.com/v1/models"),
        (None, "/v1/threads/t/messages", {"authorization": "Bearer k"}, "https://api.openai.com/v1/threads/t/messages"),
        (None, "/v1/responses", {"chatgpt-account-id": "a"}, "https://chatgpt.com/backend-api/codex/responses"),
        ("https://g.test/v1beta/openai/", "/v1/chat/completions", {}, "https://g.test/v1beta/openai/chat/completions"),
        ("https://g.test/x?version=2", "/v1/responses?a=1", {}, "https://g.test/x/v1/responses?version=2&a=1"),
    ],
)
def test_each_request_has_one_rightful_target(upstream, path, headers, target):
    assert ProxyConfig(upstream=upstream).target(path, headers) == target


@pytest.mark.parametrize("upstream", ["api.example.test", "ftp://example.test", "http://", "http://host:port"])
def test_an_upstream_that_is_no_url_is_refused(upstream):
    with pytest.raises(CtxsnipError, match="http://"):
        ProxyConfig(upstream=upstream)


def test_other_paths_pass_through(client):
    status, body, headers = post(client.door.url, "/v1/files/a%2Fb?x=1%202", b"\x00raw", {"x-custom": "kept"}, "PUT")
    ((method, path, sent, data),) = client.door.upstream.others
    assert (method, path, sent["x-custom"], data) == ("PUT", "/v1/files/a%2Fb?x=1%202", "kept", b"\x00raw")
    assert (status, headers["request-id"], json.loads(body)["error"]["type"]) == (404, "req_fake", "not_found_error")


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"not json",
        b"[]",
        b'{"messages": "text"}',
        b'{"messages": []}',
        b'{"messages": [1]}',
        b'{"messages": [{"role": "user"}]}',
        b'{"messages": [{"role": "user", "content": "\xff"}]}',
        b'{"tools": 5, "messages": [{"role": "user", "content": "x"}]}',
        b'{"messages": [{"role": "user", "content": "a"}], "messages": [{"role": "user", "content": "b"}]}',
    ],
)
def test_a_body_that_is_not_understood_goes_untouched(client, body):
    post(client.door.url, "/v1/messages", body, client.door.headers)
    assert [request.received for request in client.fake.requests] == [body]
    assert all("sent untouched: " in warning for warning in client.door.warnings)


def test_a_request_that_needs_no_change_keeps_its_very_bytes(client):
    body = json.dumps(HELLO, indent=3).encode()
    post(client.door.url, "/v1/messages", body)
    assert client.sent.received == body


def test_an_unreadable_message_does_not_bring_back_what_was_cut(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask()
    client.history += [{"role": "user", "content": "More."}, {"role": "narrator", "content": 5}]
    post(client.door.url, "/v1/messages", client.body() | {"tools": [READ, *client.door.tools]}, client.door.headers)
    first_try = client.fake.rejections[0].request
    assert "BEGIN-a" not in first_try.text and first_try.messages[-1] == client.history[-1]


def test_pretty_printed_and_compressed_bodies_are_ordinary(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    for encode, headers in ((bytes, {}), (gzip.compress, {"content-encoding": "gzip"})):
        body = json.dumps(client.body() | {"tools": [READ, *client.door.tools]}, indent=2).replace("\n", "\r\n")
        assert post(client.door.url, "/v1/messages", encode(body.encode()), client.door.headers | headers)[0] == 200
    assert cuts_in(client.fake.turns) == [3] and not client.fake.rejections
    assert len(client.session.history()) == len(client.history) + 1


def test_count_tokens_gets_the_view_and_is_not_logged(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    turn, lines = client.sent, len(client.session.log())
    body = {"model": "claude-opus-5-6", "system": client.head["system"], "tools": [READ, *client.door.tools]}
    status, reply, _ = post(
        client.door.url, "/v1/messages/count_tokens", body | {"messages": client.history}, client.door.headers
    )
    assert status == 200 and json.loads(reply)["input_tokens"] > 0 and extends(client.sent, turn)
    post(client.door.url, "/v1/messages/count_tokens", body | {"messages": HELLO["messages"]}, client.door.headers)
    assert client.sent.messages == HELLO["messages"] and len(client.session.log()) == lines


def test_a_title_request_is_no_part_of_the_conversation(client):
    for _ in range(2):
        post(client.door.url, "/v1/messages", HELLO | {"tools": []}, client.door.headers)
        assert client.sent.messages == HELLO["messages"]
        client.explore("a")
        client.ask()
    assert "Hello." not in json.dumps(client.session.log())


def test_a_request_that_leans_on_a_thread_is_never_changed_and_the_user_is_told_once(client):
    body = HELLO | {"tools": client.door.tools, "thread": {"type": "create"}}
    for _ in range(2):
        post(client.door.url, "/v1/messages", body, {"anthropic-beta": "message-threads-2026-08-12"})
    assert client.sent.body == body
    assert len(client.door.warnings) == 1 and "thread" in client.door.warnings[0]


def test_a_conversation_with_no_id_is_known_by_its_opening(client):
    client.door.name = None
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    post(client.door.url, "/v1/messages", HELLO)
    client.door.restart()
    client.read("d")
    assert cuts_in([client.fake.turns[3], client.sent]) == [] and "BEGIN-a" not in client.sent.text


def test_a_streamed_call_can_be_answered_before_its_stream_ends(client):
    client.explore("a", "b")
    gate = stall(after=-2)
    client.fake.then([think(), lambda request: call("snip", message_ids=[request.tag_of("END-b")]), gate])
    request = client.body() | {"tools": [READ, *client.door.tools]}
    sdk = anthropic.Anthropic(base_url=client.door.url, api_key="dummy", default_headers=client.door.headers)
    with sdk, sdk.messages.stream(**request) as events:
        for event in events:
            if event.type == "content_block_stop" and event.content_block.type == "tool_use":
                result = client.door.execute(event.content_block.to_dict())
                gate.release()
        content = [block.to_dict() for block in events.get_final_message().content]
    client.history += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    client.ask()
    assert "BEGIN-b" not in client.sent.text and not client.fake.rejections


@pytest.mark.parametrize("status", [401, 429, 500, 529])
def test_the_providers_errors_reach_the_client_unchanged(client, status):
    client.fake.then(fail(status, b'{"odd":  "bytes"}', {"retry-after": "7", "x-should-retry": "true"}))
    got, body, headers = post(client.door.url, "/v1/messages", HELLO | {"tools": client.door.tools})
    assert (got, body, headers["retry-after"], headers["x-should-retry"]) == (status, b'{"odd":  "bytes"}', "7", "true")
    assert len(client.fake.requests) == 1


def test_an_unreachable_upstream_gives_a_providers_error_that_names_the_cause():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with running(ProxyConfig(upstream=f"http://user:hunter2@{address}/?key=hunter2")) as proxy:
            status, body, _ = post(proxy.url, "/v1/messages", HELLO)
            openai_style = json.loads(post(proxy.url, "/v1/chat/completions", HELLO)[1])
    error = json.loads(body)
    assert (status, error["type"], error["error"]["type"]) == (502, "error", "api_error")
    assert address in error["error"]["message"] and "connection refused" in error["error"]["message"]
    assert b"hunter2" not in body and openai_style["error"]["type"] == "server_error"


@pytest.mark.parametrize("headers", [{"host": "evil.test"}, {"origin": "https://evil.test"}, {"origin": "null"}])
@pytest.mark.parametrize("path", ["/v1/messages", "/mcp"])
def test_a_foreign_host_or_origin_is_refused(client, path, headers):
    assert post(client.door.url, path, HELLO, headers)[0] == 403
    assert not client.fake.requests


def test_the_key_goes_upstream_and_into_no_file_and_logs_are_private(client, tmp_path):
    client.door.name = "../../escape"
    client.explore("a")
    client.snip("END-a")
    client.ask()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert client.sent.headers["x-api-key"] == "sk-secret-dummy"
    assert all(tmp_path / "logs" in path.parents and b"sk-secret" not in path.read_bytes() for path in files)
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


def test_the_disk_grows_with_new_content_only(client, tmp_path):
    client.lifetime = "5m"
    client.type("Start.")
    for number in range(30):
        client.read(str(number), size=10_000)
    assert (tmp_path / "logs/talk.jsonl").stat().st_size < 1.3 * len(json.dumps(client.history))


def test_a_recalled_image_comes_back_as_an_image(client):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
    client.type("Start.")
    client.read("a", [picture, {"type": "text", "text": noise("a")}])
    client.snip("END-a")
    (block,) = client.ask(call("recall", id=client.session.records()[2].id))
    content = mcp(client.door.url, "tools/call", name="recall", arguments=block["input"])["content"]
    assert content[1] == {"type": "image", "data": "aGk=", "mimeType": "image/png"}
