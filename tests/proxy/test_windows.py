"""A local server is asked for the window that its model was loaded with."""

import threading

import pytest

from tests.fakes import Chat
from tests.harness import Proxied, client_through

WINDOW, MODEL = 9000, "my-model"
PLAIN = {"/v1/models": (200, {"data": [{"id": MODEL}]})}
LLAMA = 200, {"data": [{"id": "tiny.gguf", "meta": {"n_ctx": WINDOW, "n_ctx_train": 131072}}]}
LOADED = {"key": MODEL, "max_context_length": 131072}
LOADED |= {"loaded_instances": [{"id": "mine", "config": {"context_length": WINDOW}}]}
SERVERS = {
    "llama.cpp": {"/v1/models": LLAMA},
    "vLLM": {"/v1/models": (200, {"data": [{"id": "x", "max_model_len": 99}, {"id": MODEL, "max_model_len": WINDOW}]})},
    "Ollama": PLAIN | {"/api/ps": (200, {"models": [{"name": f"{MODEL}:latest", "context_length": WINDOW}]})},
    "LM Studio": PLAIN | {"/api/v1/models": (200, {"models": [LOADED]})},
}


@pytest.fixture
def client(tmp_path):
    with client_through(Proxied, tmp_path, Chat(window=WINDOW), auto=True) as client:
        client.head["model"] = MODEL
        yield client


def outgrow_the_window(client):
    client.read_each(*(f"file{number}" for number in range(20)))
    assert not client.fake.rejections


@pytest.mark.parametrize("server", SERVERS)
def test_the_server_never_has_to_refuse(client, server):
    client.door.upstream.pages = SERVERS[server]
    client.explore()
    outgrow_the_window(client)


@pytest.mark.parametrize(
    ("loading", "server"),
    [({"/v1/models": (503, {})}, "llama.cpp"), (PLAIN | {"/api/ps": (200, {"models": []})}, "Ollama")],
)
def test_a_server_with_no_model_loaded_is_asked_again(client, loading, server):
    client.door.upstream.pages = loading
    client.explore("a")
    client.door.upstream.pages = SERVERS[server]
    outgrow_the_window(client)


def test_the_question_carries_the_requests_key_and_nothing_keeps_it(client, tmp_path):
    client.door.upstream.pages = SERVERS["llama.cpp"]
    client.door.extra_headers = {"authorization": "Bearer local-secret"}
    client.explore("a", "b")

    assert {(path, sent["authorization"]) for path, sent in client.door.upstream.asked} == {
        ("/v1/models", "Bearer local-secret")
    }
    assert "local-secret" not in (tmp_path / "talk.jsonl").read_text()


@pytest.mark.parametrize(
    "page",
    [(501, b"<html>"), (401, {}), (200, b"{"), (200, [1]), (200, {"data": [{"id": MODEL, "max_model_len": "9"}]})],
)
def test_a_server_that_states_nothing_is_not_asked_for_each_request(client, page):
    client.door.upstream.pages = {"/v1/models": page}
    client.explore("a", "b", "c")

    assert [path for path, _ in client.door.upstream.asked].count("/v1/models") == 1
    assert not client.door.warnings


def test_a_server_that_does_not_answer_the_question_still_gets_its_requests(client):
    over = threading.Event()
    client.door.upstream.pages = {"/v1/models": lambda: over.wait() and LLAMA}
    try:
        client.explore("a", "b", "c")
    finally:
        over.set()
    assert len(client.door.upstream.asked) == 1


def test_a_window_that_the_user_gave_needs_no_question(tmp_path):
    with client_through(Proxied, tmp_path, Chat(), window=50_000) as client:
        client.explore("a")
        assert client.door.upstream.asked == []
