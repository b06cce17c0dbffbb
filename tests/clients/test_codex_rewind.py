"""After a rewind, Codex goes on in a rollout whose name has a second id."""

import json
import os

from ctxsnip.clients import plugins
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from ctxsnip.transcripts.since import news
from tests.fakes import Responses, serve
from tests.harness import post, user

THREAD = "01a2e287-0000-7000-8000-000000000001"
FIRST = f"sessions/2027/01/04/rollout-2027-01-04T10-00-00-{THREAD}.jsonl"
REWOUND = f"sessions/2027/01/04/rollout-2027-01-04T10-05-00-{THREAD}_01a2e288-0000-7000-8000-000000000002.jsonl"


def test_a_command_still_finds_its_conversation(machine):
    with (
        serve(Responses()) as server,
        running(ProxyConfig(upstream=server.url, store=str(machine.state), plugin_secret="secret")) as proxy,
    ):
        body = {"model": "gpt-5.5", "input": [user("Hello.")], "tools": [{"type": "function", "name": "shell"}]}
        post(proxy.url, "/v1/responses", body, {"thread-id": THREAD})
        plugins.write("codex", folder := machine.home / "plugin", proxy.url, "secret")
        command = plugins.codex_hooks(folder)["UserPromptSubmit"][0]["hooks"][0]["command"]
        event = {"session_id": "s", "cwd": "/", "prompt": "//ctxsnip pause", "transcript_path": f"/my_home/{REWOUND}"}
        answer = json.loads(machine.call("sh", "-c", command, input=json.dumps(event)).stdout)

    assert "Paused." in answer["reason"]


def test_a_prompt_that_bypassed_us_is_still_noticed(machine, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(machine.home))
    os.utime(machine.write(machine.home / FIRST, "{}\n"), (0, 0))
    said = [{"type": "message", "role": role} for role in ("user", "assistant")]
    rows = ({"timestamp": "2027-01-04T10:06:00.000Z", "type": "response_item", "payload": each} for each in said)
    machine.write(machine.home / REWOUND, "\n".join(map(json.dumps, rows)))

    assert news("codex", THREAD, heard=0) == "bypassed"
