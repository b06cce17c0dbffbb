"""Starts the real client behind a proxy whose upstream is a dead end of ours, to see what it would send.

That shows the model, the credential and the tools that it really uses, at no cost and without reading a login file.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from ctxsnip.clients.claude_settings import Settings
from ctxsnip.clients.doctor.findings import quoted
from ctxsnip.clients.plan import Plan, Start
from ctxsnip.core.codec import Json, loads
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import ProxyConfig, dialect_for
from ctxsnip.proxy.relay import decompressed
from ctxsnip.proxy.server import running

PROMPT = "Reply with the word ok."
_PATIENCE = 90
# About the body and the connection, both of which change when the request is sent on.
_NOT_KEPT = ("host", "content-length", "content-encoding", "accept-encoding", "connection", "transfer-encoding")


@dataclass(frozen=True, repr=False)
class Sent:
    path: str
    headers: dict[str, str]
    body: Json
    # It came through the proxy as a conversation with our tools.
    handled: bool = False

    @property
    def is_login(self) -> bool:
        """Whether the credential is that of a subscription, and no key."""
        headers = self.headers
        credential = headers.get("authorization", "") + headers.get("x-api-key", "")
        return (
            "oauth" in headers.get("anthropic-beta", "")
            or "chatgpt-account-id" in headers
            or "sk-ant-oat" in credential
        )


class NothingSent(CtxsnipError):
    """The text is the client's last words."""


def trial(start: Start, client: str, model: str | None) -> Start:
    """Return a start that makes one request and saves no session."""
    chosen = ["--model", model] if model else []
    if client == "codex":
        return replace(start, args=["exec", "--skip-git-repo-check", "--ephemeral", *chosen, PROMPT])
    if client == "opencode":
        env = {**start.env, "OPENCODE_DB": ":memory:"}
        return replace(start, args=["run", "--title", "ctxsnip doctor", *chosen, PROMPT], env=env)
    # With --print Claude Code does not ask before it obeys a project's settings and runs its hooks.
    sources = [] if Settings(start).trusted else ["--setting-sources=user"]
    return replace(start, args=["-p", "--no-session-persistence", "--strict-mcp-config", *sources, *chosen, PROMPT])


def first_request(start: Start, plan: Plan, config: ProxyConfig) -> Sent:
    with _dead_end() as (url, requests), tempfile.TemporaryDirectory(prefix="ctxsnip-") as private:
        routes = {name: f"{url}/to/{name}" for name in plan.routes}
        with running(replace(config, upstream=url, routes=routes)) as proxy, Path(private, "out").open("w+b") as out:
            command = plan.command(proxy.url, Path(private))
            env = {**start.env, **command.env}
            client = subprocess.Popen(
                [start.program, *command.args], env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=out,
                start_new_session=True,
            )  # fmt: skip
            try:
                deadline = time.monotonic() + _PATIENCE
                while not requests and client.poll() is None and time.monotonic() < deadline:
                    time.sleep(0.02)
            finally:
                _end(client)
            if not requests:
                out.seek(0)
                raise NothingSent(quoted(" ".join(out.read().decode(errors="replace").splitlines()[-2:]), env))
        return replace(requests[0], handled=bool(proxy.served))


def _end(client: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            if sys.platform == "win32":
                client.terminate()
            else:
                os.killpg(client.pid, number)
            client.wait(5)
            return


@contextlib.contextmanager
def _dead_end() -> Iterator[tuple[str, list[Sent]]]:
    requests: list[Sent] = []
    closed = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            dialect, aside = dialect_for(self.path.partition("?")[0])
            if dialect is None or aside:
                self.send_error(404)
                return
            data = self.rfile.read(int(self.headers["content-length"]))
            if encoding := self.headers["content-encoding"]:
                data = decompressed(data, encoding)
            headers = {name.lower(): value for name, value in self.headers.items() if name.lower() not in _NOT_KEPT}
            requests.append(Sent(self.path, headers, loads(data)))
            closed.wait()  # any answer would be acted on

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            closed.set()
            server.shutdown()
