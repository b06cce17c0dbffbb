"""The three servers of a live test, all on loopback: `ctxsnip serve`, then a relay, then `llama-server`."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

LLAMA_SERVER = Path(__file__).resolve().parents[2] / ".tools" / "llama" / "bin" / "llama-server"


def fetch(port, path, body=None, headers=None):
    """Return the status, the content type and the text of the answer to a GET, or with a body to a POST."""
    headers = {"content-type": "application/json", "authorization": "Bearer dummy", **(headers or {})}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.getheader("content-type", ""), response.read().decode()


def events_in(stream):
    """The data of each server-sent event, less the `[DONE]` that ends a chat."""
    lines = [line.removeprefix("data: ") for line in stream.split("\n") if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


@contextlib.contextmanager
def _started(command, health, log, env=None):
    """Run a server on a free port, and yield that port once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*command, "--port", str(port)]
    with open(log, "wb") as output, subprocess.Popen(command, stdout=output, stderr=output, env=env) as process:
        try:
            while not _is_ready(port, health):
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


def _is_ready(port, health):
    try:
        return fetch(port, health)[0] == 200
    except OSError:
        return False


def llama_server(model, window, folder):
    """One slot, so that it has the whole window and one cache. The user's LLAMA_* variables do not reach it."""
    flags = ["--model", model, "--ctx-size", str(window), "--parallel", "1", "--threads", "1", "--host", "127.0.0.1"]
    # Otherwise it keeps old prompts aside, and one test could read what another has left.
    flags += ["--cache-ram", "0"]
    return _started([LLAMA_SERVER, *flags], "/health", folder / "llama-server.log", env={"HOME": str(folder)})


def ctxsnip_serve(upstream_port, folder):
    command = [sys.executable, "-m", "ctxsnip", "serve", "--upstream", f"http://127.0.0.1:{upstream_port}"]
    return _started(command, "/ctxsnip/health", folder / "ctxsnip.log")


@dataclass
class Relay:
    """Puts the test's words in place of the model's. Usage, errors and every other path are the server's own."""

    dialect: object
    server_port: int
    port: int = 0
    # What the model is to reply: a text or a `Call`, or a function from the body to either.
    reply: object = None
    # The bodies of the requests that the server took, and the errors for those that it did not.
    accepted: list = field(default_factory=list)
    refusals: list = field(default_factory=list)

    def answer(self, path, body):
        if urlsplit(path).path != self.dialect.path:
            return fetch(self.server_port, path, body)
        # One token is enough, and the model's likeliest is always text.
        status, kind, text = fetch(self.server_port, path, body | {self.dialect.limit: 1, "temperature": 0})
        if status != 200:
            self.refusals.append(text)
            return status, kind, text
        reply = self.reply(body) if callable(self.reply) else self.reply
        if not body.get("stream"):
            self.accepted.append(body)
            return status, kind, json.dumps(self.dialect.reworded(json.loads(text), reply))
        events = events_in(text)
        if any("error" in event or "code" in event for event in events):
            self.refusals.append(text)
            return status, kind, text
        self.accepted.append(body)
        stream = "".join(map(_framed, self.dialect.reworded_events(events, reply)))
        return status, kind, stream + ("data: [DONE]\n\n" if "data: [DONE]" in text else "")


def _framed(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        received = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, kind, text = self.server.relay.answer(self.path, json.loads(received) if received else None)
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = _serve

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def relaying(dialect, server_port):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.relay = Relay(dialect, server_port, server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.relay
        finally:
            server.shutdown()
