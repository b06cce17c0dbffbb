"""`doctor --live` against a real server, which counts, caches and refuses. Only the model's words are the test's."""

import json
import secrets

import pytest

from tests.clients.live_fakes import willing
from tests.clients.machine import Machine
from tests.fakes import Request, serve
from tests.fakes.script import Call as Scripted, parts_of
from tests.live.dialects import Call, Chat, Messages, Responses
from tests.live.servers import relaying


@pytest.fixture(scope="module")
def window():
    return 16_384


def reply_to(body):
    last = parts_of(willing, Request("", {}, body))[-1]
    return Call(secrets.token_hex(16), last.name, last.arguments) if isinstance(last, Scripted) else last.text


@pytest.mark.parametrize(
    ("dialect", "args", "more"),
    [
        (Messages, ["anthropic", "--model=local"], {"breakpoints", "hour"}),
        # The server answers to any name. By this one's listing, a cut counts on the cache.
        (Chat, ["openai", "--model=deepseek-chat"], set()),
        (Responses, ["openai", "--responses", "--model=deepseek-chat"], set()),
    ],
    ids=["messages", "chat", "responses"],
)
def test_the_beliefs_hold_on_llama_cpp(dialect, args, more, llama, tmp_path):
    with serve() as dead_end, relaying(dialect(), llama) as relay:
        machine, relay.reply = Machine(tmp_path, dead_end.url), reply_to
        check = ["--live", "--yes", "--json", f"--upstream=http://127.0.0.1:{relay.port}"]
        report = json.loads(machine.ctxsnip("doctor", *args, *check).stdout)

    held = {name for name, each in report["beliefs"].items() if each["state"] == "held"}
    assert held == {"tags", "nudge", "cut", "cache", *more}
    assert [each["did"] for each in report["model_did"].values()] == [True] * 3
    assert relay.refusals == []
    assert not machine.logs
