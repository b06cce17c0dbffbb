"""A walk through one snip: a scripted model and a small client, through a real proxy, with no key and no network."""

import re
import tempfile
import textwrap
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.facts import BYTES_PER_TOKEN
from ctxsnip.core.options import Options
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from ctxsnip.session import Session

PROMPT = "The service fails to start with ECONNREFUSED."
FOLLOW_UP = "Did db.ts set a timeout?"
CONVERSATION = "demo"
_FIRST_TEN = 10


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


class Agent:
    """Like a coding agent, it knows nothing of ctxsnip but a base URL and an MCP server."""

    def __init__(self, proxy_url: str) -> None:
        self._address = proxy_url.removeprefix("http://")
        self.history: list[Json] = []
        self._tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("search", "read")] + [
            {"name": f"mcp__ctxsnip__{t['name']}", "description": t["description"], "input_schema": t["inputSchema"]}
            for t in self._mcp("tools/list", {})["tools"]
        ]

    def _post(self, path: str, body: Json) -> Json:
        with closing(HTTPConnection(self._address)) as connection:
            connection.request("POST", path, dumps(body), {"x-ctxsnip-conversation": CONVERSATION})
            reply: Json = loads(connection.getresponse().read())
        return reply

    def _mcp(self, method: str, params: Json) -> Json:
        result: Json = self._post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})["result"]
        return result

    def type(self, text: str) -> None:
        self.history.append({"role": "user", "content": text})

    def ask(self) -> Json:
        """Send the whole history, and add the reply to it."""
        request = {"model": "scripted-model", "max_tokens": 100, "tools": self._tools, "messages": self.history}
        reply = self._post("/v1/messages", request)
        self.history.append({"role": "assistant", "content": reply["content"]})
        return reply

    def run_tool(self) -> str:
        """Run the call in the last reply, and add its result."""
        call = self.history[-1]["content"][-1]
        if call["name"].startswith("mcp__"):
            params = {"name": call["name"].rpartition("_")[2], "arguments": call["input"]}
            output: str = self._mcp("tools/call", params)["content"][0]["text"]
        else:
            output = next(text for name, what, text in ROUNDS if (name, what) == (call["name"], call["input"]["what"]))
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
        self.history.append({"role": "user", "content": [result]})
        return output


def play(console: Console) -> None:
    console.print("A [bold]scripted model[/] (no key, no network) debugs a service through the real proxy.")
    model = ScriptedModel()
    with tempfile.TemporaryDirectory() as logs, serving(model) as upstream:
        with running(ProxyConfig(upstream=upstream, store=logs, options=Options(auto=False))) as proxy:
            agent = Agent(proxy.url)
            agent.type(PROMPT)
            for _ in ROUNDS:
                agent.ask()
                agent.run_tool()
            before = agent.ask()["usage"]["input_tokens"]
            answer = agent.run_tool()
            after = agent.ask()["usage"]["input_tokens"]
            uncut, cut = model.requests[-2:]
            agent.type(FOLLOW_UP)
            agent.ask()
            recalled = agent.run_tool()
        # The proxy is gone: all that follows comes from its log.
        session = Session.resume(CONVERSATION, store=logs)
        names = {record.uuid: f"U{number}" for number, record in enumerate(session.records())}

        _heading(console, "The model finds the cause, and snips its dead ends")
        console.print(Text(answer))
        _heading(console, "Two views of one history")
        console.print(_views(session, names))
        _heading(console, "What the provider was sent")
        console.print(f"before the snip: {len(uncut['messages'])} messages, {before:,} tokens")
        console.print(f"after the snip:  {len(cut['messages'])} messages, {after:,} tokens (with the snip's own two)")
        _heading(console, "The boundary, one line in the log")
        line = next(entry for entry in session.log() if entry.get("subtype") == "snip_boundary")
        console.print(Text(dumps(line).decode(), "dim"))
        _heading(console, f'Asked "{FOLLOW_UP}", the model calls recall')
        console.print(Text("\n".join([*recalled.splitlines()[:6], f"… {len(recalled):,} characters in all"])))
        _heading(console, "Resumed from the log")
        console.print(f"{session.resumed.removed} removed, {session.resumed.relinked} relinked")
        for record in session.records():
            if record.relinked:
                console.print(f"{names[record.uuid]}'s parent is now {names[record.parent_uuid or '']}")


def _heading(console: Console, text: str) -> None:
    console.print(Text(f"\n{text}", "bold cyan"))


def _views(session: Session, names: dict[str, str]) -> Table:
    table = Table("", "id", "People see", "tokens", "The model sees", box=None, pad_edge=False)
    for record, message in list(zip(session.records(), session.history(), strict=True))[:_FIRST_TEN]:
        table.add_row(
            names[record.uuid],
            record.id if record.side == "user" else "",
            Text(_gist(message)),
            f"{record.tokens:,}",
            "snipped" if record.removed_by else "yes",
            style="dim" if record.removed_by else "",
        )
    return table


def _gist(message: Json) -> str:
    part = DIALECTS["anthropic"].parts(message)[0]
    text = f"{part.name} {' '.join((part.arguments or {}).values())}" if part.kind == "call" else part.text
    return textwrap.shorten(f"{'result' if part.kind == 'result' else message['role']}: {text}", 42, placeholder="…")
