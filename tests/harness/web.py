"""Talking to a proxy over HTTP, and running one as a process."""

import contextlib
import http.client
import itertools
import json
import socket
import subprocess
import sys
import time

from tests.harness.dialect import ANTHROPIC


def post(url, path, body, headers=None, method="POST"):
    data = body if isinstance(body, bytes) or body is None else json.dumps(body).encode()
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)) as connection:
        connection.request(method, path, data, {"content-type": "application/json", **(headers or {})})
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def mcp(url, method, **params):
    return json.loads(post(url, "/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})[1])["result"]


def mcp_tools(url, dialect=ANTHROPIC):
    """Our tools, as a client of this dialect declares those of an MCP server."""
    return dialect.declared(mcp(url, "tools/list")["tools"])


@contextlib.contextmanager
def serve_command(*arguments, env=None, **popen):
    """Run `ctxsnip serve` as a process of its own, and yield it and its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "ctxsnip", "serve", "--port", str(port), *arguments]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, **popen) as process:
        try:
            for _ in itertools.takewhile(lambda _: process.poll() is None, range(3000)):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.02)
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.kill()
