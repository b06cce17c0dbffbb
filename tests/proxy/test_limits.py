"""Past a limit a request is refused, under a cap on memory and on processor time."""

import http.client
import json
import resource
import sys
import zlib

import pytest

from ctxsnip import CtxsnipError, Session
from tests.fakes import Anthropic, serve
from tests.harness import post, serve_command

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HELLO = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    fake = Anthropic()
    with serve(fake) as upstream:
        arguments = "--upstream", upstream.url, "--store", str(tmp_path_factory.mktemp("logs"))
        with serve_command(*arguments) as (process, url):
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (600 << 20,) * 2)
            resource.prlimit(process.pid, resource.RLIMIT_CPU, (20,) * 2)
            yield fake, url


def refusal(capped, body, headers=None):
    fake, url = capped
    before = len(fake.requests)
    status, reply, _ = post(url, "/v1/messages", body, headers)
    assert len(fake.requests) == before and post(url, "/v1/messages", HELLO)[0] == 200
    return status, json.loads(reply)["error"]["message"]


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_a_compression_bomb_is_refused(capped, encoding):
    packer = zlib.compressobj(wbits=31) if encoding == "gzip" else zstd.ZstdCompressor()
    bomb = b"".join(
        [*(packer.compress(b" " * (1 << 20)) for _ in range(200 if encoding == "gzip" else 2000)), packer.flush()]
    )
    status, message = refusal(capped, bomb, {"content-encoding": encoding})
    assert status == 413 and "limit of 64 MB" in message


def test_a_body_that_announces_too_much_is_refused_unread(capped):
    connection = http.client.HTTPConnection(capped[1].removeprefix("http://"), timeout=60)
    connection.request("POST", "/v1/messages", b"{", {"content-length": str(1 << 30)})
    response = connection.getresponse()
    assert response.status == 413 and b"limit of 512 MB" in response.read()


@pytest.mark.parametrize("levels", [2000, 1_000_000])
def test_nesting_past_the_limit_is_refused(capped, levels):
    body = b'{"messages":[{"role":"user","content":"x","deep":%s%s}]}' % (b"[" * levels, b"]" * levels)
    status, message = refusal(capped, body)
    assert status == 400 and "300 levels" in message


def test_too_many_messages_are_refused(capped):
    status, message = refusal(capped, b'{"messages":[%s]}' % b",".join([b'{"role":"user"}'] * 2_000_000))
    assert status == 413 and "200,000 messages" in message


def nested(levels):
    value = []
    for _ in range(levels):
        value = [value]
    return HELLO | {"messages": [{"role": "user", "content": "x", "deep": value}]}


def test_nesting_up_to_the_limit_works_and_the_library_names_the_limit_too(capped):
    assert post(capped[1], "/v1/messages", nested(300))[0] == 200
    session = Session(store=":memory:")
    assert "[id:" in session.prepare(nested(300))["messages"][0]["content"]
    with pytest.raises(CtxsnipError, match="300 levels"):
        session.prepare(nested(5000))
