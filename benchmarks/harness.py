"""Start contestants as processes of their own, and time requests to them."""

import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.workload import DIALECTS, Conversation


@dataclass
class Server:
    port: int
    pid: int
    start_seconds: float

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)

    def megabytes(self) -> float:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)])) / 1024


@contextmanager
def started(command: list[str], home: str) -> Iterator[Server]:
    """`{port}` in the command stands for a free port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words, env = [word.format(port=port) for word in command], {"PATH": os.environ["PATH"], "HOME": home}
    began = time.perf_counter()
    with subprocess.Popen(words, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None or time.perf_counter() - began > 120:
                    raise SystemExit(f"{' '.join(words)} did not start.")
                time.sleep(0.005)
            yield Server(port, process.pid, time.perf_counter() - began)
        finally:
            process.kill()


def send(
    connection: http.client.HTTPConnection, talk: Conversation, body: bytes, **headers: str
) -> http.client.HTTPResponse:
    extra = {f"x-{name}": value for name, value in headers.items()}
    connection.request(
        "POST", DIALECTS[talk.dialect], body, talk.headers() | extra | {"content-type": "application/json"}
    )
    response = connection.getresponse()
    if response.status != 200:
        raise SystemExit(f"Status {response.status}: {response.read()[:300]!r}")
    return response


def first_byte_ms(connection: http.client.HTTPConnection, talk: Conversation, body: bytes) -> float:
    began = time.perf_counter()
    response = send(connection, talk, body, pause="0.003")
    response.read(1)
    elapsed = time.perf_counter() - began
    response.read()
    return 1000 * elapsed


def mcp(server: Server, method: str, **params: object) -> dict:
    connection = server.connect()
    connection.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
    return json.load(connection.getresponse())["result"]


def our_tools(server: Server) -> list[dict]:
    return [
        {"name": f"mcp__ctxsnip__{t['name']}", "description": t["description"], "input_schema": t["inputSchema"]}
        for t in mcp(server, "tools/list")["tools"]
    ]


def table(title: str, heading: list[str], rows: list[list[object]]) -> None:
    """Print Markdown, so that a run can be pasted into the docs."""
    print(f"\n{title}\n")
    for row in [heading, ["---"] * len(heading), *rows]:
        cells = (
            f"{cell:,.1f}" if isinstance(cell, float) else f"{cell:,}" if isinstance(cell, int) else cell
            for cell in row
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
