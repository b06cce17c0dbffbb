"""The scripted model of the demo, and the tools that it calls. Nothing here is a real model."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.facts import BYTES_PER_TOKEN

PROMPT = "The service fails to start with ECONNREFUSED."
FOLLOW_UP = "Did db.ts set a timeout?"


def _lines(size: int, template: str, first: str = "") -> str:
    return (first + "".join(template.format(n=n) for n in range(1, 400)))[:size]


# Each round: the tool, its argument, and what it returns.
ROUNDS = (
    ("search", "ECONNREFUSED", _lines(4096, "logs/boot-{n}.log:12: connect ECONNREFUSED 127.0.0.1\n")),
    ("read", "db.ts", _lines(3072, "export const query{n} = sql`select {n}`;\n", "const timeoutMs = 2500;\n")),
    ("search", "connect(", _lines(6144, "src/jobs/job{n}.ts:8: await pool.connect()\n")),
    ("read", "config.ts", "export const db = { host: 'localhost', port: 6543 };"),
)


def _call(number: int, name: str, **arguments: str) -> Json:
    return {"type": "tool_use", "id": f"toolu_demo_{number}", "name": name, "input": arguments}


class ScriptedModel:
    """Plays its part, one reply a request, and keeps what it was sent."""

    def __init__(self) -> None:
        self.requests: list[Json] = []
        self._tags: list[str] = []

    def reply(self, request: Json) -> Json:
        self.requests.append(request)
        content = self._content(len(self.requests), request)
        size = len(dumps([request["tools"], request["messages"]])) // BYTES_PER_TOKEN
        return {"role": "assistant", "content": content, "usage": {"input_tokens": size, "output_tokens": 30}}

    def _content(self, number: int, request: Json) -> list[Json]:
        if number <= len(ROUNDS):
            return [_call(number, ROUNDS[number - 1][0], what=ROUNDS[number - 1][1])]
        if number == len(ROUNDS) + 1:
            self._tags = re.findall(r"\[id:(\w+)\]", dumps(request["messages"]).decode())
            snip = _call(number, "mcp__ctxsnip__snip", **{"from": self._tags[0], "to": self._tags[3]})
            return [{"type": "text", "text": "The port should be 5432, not 6543."}, snip]
        if number == len(ROUNDS) + 2:
            return [{"type": "text", "text": "Change it in config.ts."}]
        return [_call(number, "mcp__ctxsnip__recall", id=self._tags[2])]


@contextmanager
def serving(model: ScriptedModel) -> Iterator[str]:
    """Serve the model on loopback, and yield its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = dumps(model.reply(loads(self.rfile.read(int(self.headers["content-length"])))))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
