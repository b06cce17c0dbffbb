"""A shared proxy as its operator sees it: metrics, logs and stopping."""

import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from tests.fakes import Anthropic, fail, serve, stall
from tests.harness import Client, post
from tests.shared_proxy.rig import KEY, TOKENS, Balanced, Replica, eventually

ANN = {"x-ctxsnip-token": TOKENS["ann"]}
HELLO = {"model": "claude-opus-5-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}


def test_metrics_and_logs_have_the_figures_and_no_text_or_credential(tmp_path):
    flags = ("--host=0.0.0.0", "--no-auto", "--store", store := str(tmp_path / "store"))
    with (
        serve(fake := Anthropic()) as upstream,
        Replica(tmp_path / "log", "--upstream", upstream.url, *flags) as replica,
    ):
        url = f"http://127.0.0.1:{urlsplit(replica.url).port}"
        client = Client(Balanced(fake, store, [url]))
        client.explore("secret-one", "secret-two")
        client.snip("BEGIN-secret-one", force=True)
        client.use("recall", query="secret-one")
        client.ask()
        fake.script[:] = [fail(400, "A secret is quoted.")]
        post(url, f"/t/{TOKENS['ann']}/v1/messages?key=secret", HELLO)
        post(url, "/t/secret-guess/secret-path", HELLO)
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nx-api-key : %s\r\n\r\n" % KEY.encode())
            assert b" 400 " in connection.recv(99)
        text = post(url, "/ctxsnip/metrics", None, {"authorization": f"Bearer {TOKENS['bob']}"}, "GET")[1].decode()
        logged = replica.logged

    families = text_string_to_metric_families(text)
    figures = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert figures["ctxsnip_requests_total", "anthropic", "200"] == 5
    assert figures["ctxsnip_requests_total", "other", "401"] == 1
    assert figures["ctxsnip_request_seconds_count", "anthropic"] == 6
    assert figures["ctxsnip_tokens_total", "output"] == sum(request.usage.output for request in fake.turns)
    assert figures["ctxsnip_cuts_total",] == 1
    assert figures["ctxsnip_removed_tokens_total",] > 1000
    turns = [line for line in logged if line.get("conversation") == "talk"]
    assert [(line["tenant"], "cut" in line) for line in turns] == [("ann", number == 3) for number in range(5)]
    assert any(line["level"] == "error" and "aiohttp" in line["message"] for line in logged)
    assert not [word for word in ("secret", "Find the bug", "0123456789") if word in text + json.dumps(logged)]
    assert "ann" not in text.replace("cannot", "")


def test_sigterm_finishes_open_streams_and_uploads_and_takes_nothing_new(tmp_path):
    fake = Anthropic([[gate := stall(2), "All of it."], "Uploaded."])
    with (
        ThreadPoolExecutor() as pool,
        serve(fake) as upstream,
        Replica(tmp_path / "log", "--upstream", upstream.url) as replica,
        closing(http.client.HTTPConnection(urlsplit(replica.url).netloc)) as uploading,
        closing(http.client.HTTPConnection(urlsplit(replica.url).netloc)) as kept_alive,
    ):

        def ask(path):
            kept_alive.request("GET", path, headers=ANN)
            response = kept_alive.getresponse()
            return response.status, response.read()

        streamed = pool.submit(post, replica.url, "/v1/messages", HELLO | {"stream": True}, ANN)
        assert gate.reached.wait(60)
        body = json.dumps(HELLO).encode()
        uploading.request("POST", "/v1/messages", body[:9], ANN | {"content-length": str(len(body))})
        eventually(lambda: b"ctxsnip_open_requests 2.0" in ask("/ctxsnip/metrics")[1])

        replica.process.terminate()
        eventually(lambda: ask("/ctxsnip/health")[0] == 503)
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", urlsplit(replica.url).port)) != 0
        uploading.send(body[9:])
        assert b"Uploaded." in uploading.getresponse().read()
        gate.release()
        assert b"message_stop" in streamed.result()[1]
        assert replica.process.wait() == 0
