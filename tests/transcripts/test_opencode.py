"""The real OpenCode imports and resumes an exported conversation, by the very command that we print."""

import base64
import json
from pathlib import Path

import pytest

from ctxsnip import export_conversation
from tests.clients.test_opencode import reader
from tests.fakes import Anthropic, serve
from tests.harness import ANTHROPIC, CHAT, RESPONSES, Library, client_through
from tests.harness.story import ANSWER, story

pytestmark = pytest.mark.timeout(400)
SEEING = {"input": ["text", "image"], "output": ["text"]}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="


def test_an_export_goes_on_with_its_own_provider_and_recalls_while_the_log_is_kept(opencode):
    read = reader(opencode)
    *steps, _, answer = story(read)
    fake = Anthropic([*steps, [read("dot.png"), read("missing.txt")], answer], key="dummy-key")
    (opencode.project / "dot.png").write_bytes(base64.b64decode(PIXEL))
    with serve(fake) as server:
        providers = {"lab": {"npm": "@ai-sdk/anthropic", "models": {"mock": {"modalities": SEEING}}}}
        providers["lab"]["options"] = {"baseURL": f"{server.url}/lab/v1", "apiKey": "dummy-key"}
        opencode.write(opencode.project / "opencode.json", {"provider": providers})
        opencode.run("opencode", "run", "-m", "lab/mock", "Why does it fail?")
        before, turns = fake.turns[-1], len(fake.turns)
        written = json.loads(opencode.ctxsnip("snip", "--export", "--json").stdout)
        opencode.call("sh", "-c", written["resume"].replace("opencode -s", "opencode run -s") + " 'Go on.'")

    assert not fake.rejections
    (resumed,) = fake.turns[turns:]  # a compaction would be a second request
    assert resumed.path == before.path and resumed.body["model"] == before.body["model"]
    assert "NOISE" not in resumed.text and "\n[id:" not in resumed.text
    said = ("Why does it fail?", "USEFUL", "File not found", ANSWER, "Go on.")
    assert sorted(said, key=resumed.text.index) == list(said)
    assert resumed.raw.count(PIXEL.encode()) == 1

    (log,) = opencode.logs
    assert f"`ctxsnip recall {log} ID`" in resumed.text and "only while the user keeps" in resumed.text
    assert "only while the log is kept" in written["remarks"][0]
    assert "NOISE-two line 149" in opencode.ctxsnip("recall", log, "--query", "NOISE-two line 149").stdout
    opencode.ctxsnip("forget", "--yes")
    assert "is no file" in opencode.ctxsnip("recall", log, "--query", "NOISE", status=1).stderr


@pytest.mark.parametrize("dialect", [ANTHROPIC, RESPONSES, CHAT], ids=str)
def test_each_dialect_gives_the_same_session_and_no_provider_is_guessed(dialect, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with client_through(Library, tmp_path / "store", dialect=dialect, client="opencode") as client:
        client.explore("a", "b", "c")
        client.snip("BEGIN-b")
        client.ask(ANSWER)
    written = export_conversation(client.session)

    prompt, *replies = json.loads(Path(written.path).read_text())["messages"]
    states = [part["state"] for each in replies for part in each["parts"] if part["type"] == "tool"]
    assert [part["text"] for part in prompt["parts"]] == ["Find the bug."]
    assert [state["status"] for state in states] == ["completed"] * 3
    assert "BEGIN-a" in states[0]["output"] and "BEGIN-c" in states[1]["output"] and "BEGIN-b" not in str(replies)
    assert replies[-1]["parts"][-1]["text"] == ANSWER
    assert prompt["info"]["model"]["providerID"] == "unknown" and "-m" in written.remarks[-1]
