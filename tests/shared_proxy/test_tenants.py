"""Tokens, and what each one reaches."""

import json
import socket

import pytest
from click.testing import CliRunner

from ctxsnip import Options
from ctxsnip.cli.main import main
from ctxsnip.proxy.auth import Tokens
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from ctxsnip.store.opening import open_store
from ctxsnip.ui.mount import Page
from tests.fakes import Anthropic, call, serve
from tests.harness import Client, post
from tests.shared_proxy.rig import KEY, LISTED, TOKENS, Balanced, boundaries

ANN, BOB = ({"x-ctxsnip-token": token} for token in TOKENS.values())
HELLO = {"model": "claude-opus-5-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture
def fake():
    return Anthropic()


@pytest.fixture
def upstream(fake):
    with serve(fake) as served:
        yield served


def shared(upstream, store=":memory:", tokens=LISTED):
    config = ProxyConfig(upstream=upstream.url, store=store, options=Options(auto=False))
    return running(config, tokens=Tokens(tokens) if tokens else None, page=Page)


def get(url, path, headers=None):
    return post(url, path, None, headers, "GET")[:2]


@pytest.mark.parametrize("name", ["talk", ""])
def test_a_tenant_with_the_same_prompts_and_ids_reaches_nothing_of_anothers(fake, upstream, store, name):
    with shared(upstream, store) as proxy:
        ann, bob = (Client(Balanced(fake, store, [proxy.url], name, tenant)) for tenant in TOKENS)
        ann.explore("one", "two")
        ann.snip("BEGIN-one", force=True)
        tag, opening = ann.sent.tag_of("END-one"), ann.history[:1]
        (waiting,) = ann.ask(call("recall", id=tag))
        assert "END-one" not in ann.sent.text
        (log,) = ann.door.store.listing()
        before = list(ann.door.store.read(log.key))

        for guess in (waiting, waiting | {"id": None}):
            assert "did not see this recall call" in bob.door.execute(guess)["content"]
        bob.history = opening
        assert "BEGIN-one" not in bob.use("recall", id=tag) + bob.use("recall", query="END-one")
        bob.use("snip", message_ids=[tag], force=True)
        bob.history = ann.history[:5]
        bob.ask()
        assert "END-one" in bob.sent.text

        assert list(ann.door.store.read(log.key)) == before
        assert not boundaries(bob.door.store, log.key)
        assert "END-one" in ann.door.execute(waiting)["content"]
    assert (open_store(store).listing(), open_store(store).tenants()) == ([], ["ann", "bob"])


@pytest.mark.parametrize("path", ["/v1/messages", "/mcp", "/v1/models", "/ctxsnip/metrics", "/ctxsnip/ui/x/"])
@pytest.mark.parametrize("prefix, headers", [("", {}), ("", {"x-ctxsnip-token": "ann"}), ("/t/ann", {}), ("/t/", {})])
def test_without_a_valid_token_nothing_is_answered_or_sent_on(fake, upstream, path, prefix, headers):
    with shared(upstream) as proxy:
        status, body, _ = post(proxy.url, prefix + path, HELLO, {"x-api-key": KEY, **headers})
    assert (status, json.loads(body)["error"]["type"]) == (401, "authentication_error")
    assert not fake.requests + upstream.others


@pytest.mark.parametrize("tokens", [LISTED, None])
@pytest.mark.parametrize("prefix, headers", [("", BOB), ("/t/bob+%2F0123456789abcdef==", {})])
def test_a_token_travels_in_a_header_or_the_address_and_never_upstream(fake, upstream, prefix, headers, tokens):
    with shared(upstream, tokens=tokens) as proxy:
        assert post(proxy.url, f"{prefix}/v1/messages?a=%2F+b", HELLO, headers | {"x-api-key": KEY})[0] == 200
        assert post(proxy.url, f"{prefix}/mcp", PING, headers)[0] == 200
    assert (fake.last.path, fake.last.headers["x-api-key"]) == ("/v1/messages?a=%2F+b", KEY)
    assert "0123456789" not in str(fake.last.headers)


def test_a_bearer_token_counts_only_where_it_cannot_be_sent_on(fake, upstream):
    bearer = {"authorization": f"Bearer {TOKENS['ann']}"}
    with shared(upstream) as proxy:
        statuses = [post(proxy.url, path, PING, bearer)[0] for path in ("/mcp", "/v1/messages", "/ctxsnip/other")]
    assert statuses == [200, 401, 404]
    assert not fake.requests + upstream.others


def test_a_target_that_is_no_path_is_not_sent_on(fake, upstream):
    with shared(upstream) as proxy:
        assert post(proxy.url, f"{upstream.url}/v1/messages", HELLO, ANN)[0] == 404
    assert not fake.requests


def test_a_load_balancers_host_name_is_accepted_only_with_tokens(upstream):
    for tokens, status in ((LISTED, 200), (None, 403)):
        with shared(upstream, tokens=tokens) as proxy:
            assert post(proxy.url, "/mcp", PING, ANN | {"host": "snip.example"})[0] == status


def test_health_shows_a_tenant_its_own_warnings_and_a_stranger_none(upstream):
    with shared(upstream) as proxy:
        post(proxy.url, "/v1/messages", HELLO | {"thread": {"type": "create"}}, ANN)
        ann, bob, nobody = (json.loads(get(proxy.url, "/ctxsnip/health", who)[1]) for who in (ANN, BOB, {}))
    assert (len(ann["warnings"]), bob["warnings"]) == (1, [])
    assert nobody == {"name": "ctxsnip", "store": "up"}


def test_only_a_proxy_without_tenants_has_the_page(upstream):
    with shared(upstream, tokens=None) as proxy:
        path = proxy.page_url.removeprefix(proxy.url)
        assert [get(proxy.url, path, headers)[0] for headers in ({}, {"host": "snip.example"})] == [200, 403]
    with shared(upstream) as proxy:
        assert (proxy.page_url, get(proxy.url, path, ANN)[0]) == (None, 404)


def test_all_tenants_share_one_memory_budget(upstream, monkeypatch):
    monkeypatch.setattr("ctxsnip.conversation.pool._HARD_LIMIT", 900_000)
    with shared(upstream) as proxy:
        for number in range(6):
            post(proxy.url, "/v1/messages", HELLO, (ANN, BOB)[number % 2] | {"x-ctxsnip-conversation": f"c{number}"})
        assert b"\nctxsnip_conversations 3.0\n" in get(proxy.url, "/ctxsnip/metrics", ANN)[1]


def test_two_tokens_with_one_name_are_one_tenant(upstream):
    with shared(upstream, tokens=f"ann={TOKENS['ann']}\nann={TOKENS['bob']}") as proxy:
        for headers in (ANN, BOB):
            assert post(proxy.url, "/v1/messages", HELLO, headers)[0] == 200
        assert proxy.store.tenants() == ["ann"]


def refusal(*arguments, tokens=None):
    """The port is taken, so a proxy that wrongly got as far as listening would say that instead."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--port={taken.getsockname()[1]}"
        result = CliRunner().invoke(main, ["serve", port, *arguments], env={"CTXSNIP_TOKENS": tokens})
    assert result.exit_code == 1
    assert "0123456789" not in result.output
    return result.output


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_off_loopback_it_refuses_to_start_without_tokens(host):
    assert "needs access tokens" in refusal("--host", host)


@pytest.mark.parametrize(
    "tokens, problem",
    [
        ("", "There is no token"),
        ("0123456789abcdefgh", "Line 1 of CTXSNIP_TOKENS has an entry that cannot be read"),
        ("../ann=0123456789abcdef", "cannot be read"),
        ("ann=0123456789", "fewer than 16"),
        ('ann="0123456789abcdef"', "in quotes"),
        ("ann=0123456789abcdef\nbob=0123456789abcdef", "Line 2 of CTXSNIP_TOKENS has another tenant's token"),
    ],
)
def test_bad_tokens_are_refused_without_being_shown(tokens, problem):
    assert problem in refusal(tokens=tokens)


@pytest.mark.parametrize(
    "content, outcome",
    [
        (b"\xef\xbb\xbf# team\r\n\r\n ann = 0123456789abcdef  # laptop\r\nbob=0123456789abcdeg", "Cannot listen"),
        ("ann=0123456789abcdef".encode("utf-16"), "not UTF-8"),
        (b"# nobody yet\n", "There is no token in the tokens file"),
        (None, "cannot be read: No such file"),
    ],
)
def test_a_tokens_file_is_read_as_people_save_it(tmp_path, content, outcome):
    if content:
        (tmp_path / "tokens").write_bytes(content)
    assert outcome in refusal("--tokens-file", str(tmp_path / "tokens"))
