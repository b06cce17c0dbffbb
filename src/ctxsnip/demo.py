"""A walk through one snip: a scripted model and a small client, through a real proxy, with no key and no network."""

import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ctxsnip.conversation.reader import Record
from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.facts import BYTES_PER_TOKEN
from ctxsnip.core.options import Options
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from ctxsnip.session import Session

PROMPT = "The service fails to start with ECONNREFUSED."
FOLLOW_UP = "Did db.ts set a timeout?"
CONVERSATION = "demo"
FINDING = "The port in config.ts should be 5432, not 6543."
_TIMEOUT = "const timeoutMs = "


def _lines(size: int, template: str, first: str = "") -> str:
    return (first + "".join(template.format(n=n) for n in range(1, 400)))[:size]


# Each round: the tool, its argument, and what it returns.
ROUNDS = (
    ("search", "ECONNREFUSED", _lines(4096, "logs/boot-{n}.log:12: connect ECONNREFUSED 127.0.0.1\n")),
    ("read", "db.ts", _lines(3072, "export const query{n} = sql`select {n}`;\n", f"{_TIMEOUT}2500;\n")),
    ("search", "pool.connect", _lines(6144, "src/jobs/job{n}.ts:8: await pool.connect()\n")),
    ("read", "config.ts", "export const db = { host: 'localhost', port: 6543 };"),
)


def _call(number: int, name: str, **arguments: str) -> Json:
    return {"type": "tool_use", "id": f"toolu_demo_{number}", "name": name, "input": arguments}


class ScriptedModel:
    """Plays its part, one reply a request."""

    def __init__(self) -> None:
        self._replies = 0
        self._tags: list[str] = []

    def reply(self, request: Json) -> Json:
        self._replies += 1
        content = self._content(self._replies, request)
        size = len(dumps([request["tools"], request["messages"]])) // BYTES_PER_TOKEN
        return {"role": "assistant", "content": content, "usage": {"input_tokens": size, "output_tokens": 30}}

    def _content(self, number: int, request: Json) -> list[Json]:
        if number <= len(ROUNDS):
            return [_call(number, ROUNDS[number - 1][0], what=ROUNDS[number - 1][1])]
        if number == len(ROUNDS) + 1:
            self._tags = re.findall(r"\[id:(\w+)\]", dumps(request["messages"]).decode())
            snip = _call(number, "mcp__ctxsnip__snip", **{"from": self._tags[0], "to": self._tags[3]})
            return [{"type": "text", "text": FINDING}, snip]
        if number == len(ROUNDS) + 2:
            return [{"type": "text", "text": "Change it in config.ts."}]
        if number == len(ROUNDS) + 3:
            return [_call(number, "mcp__ctxsnip__recall", id=self._tags[2])]
        (timeout,) = re.findall(rf"{_TIMEOUT}(\d+)", dumps(request["messages"]).decode())
        return [{"type": "text", "text": f"Yes, {timeout} ms."}]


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


def play(console: Console, *, with_log: bool = False) -> None:
    model = ScriptedModel()
    with tempfile.TemporaryDirectory() as logs, serving(model) as upstream:
        with running(
            ProxyConfig(upstream=upstream, store=logs, options=Options(auto=False, tool_kinds={"search": "read"}))
        ) as proxy:
            agent = Agent(proxy.url)
            agent.type(PROMPT)
            for _ in ROUNDS:
                agent.ask()
                agent.run_tool()
            before = agent.ask()["usage"]["input_tokens"]
            agent.run_tool()
            after = agent.ask()["usage"]["input_tokens"]
            agent.type(FOLLOW_UP)
            agent.ask()
            recalled = agent.run_tool()
            answer = agent.ask()["content"][0]["text"]
        # The proxy is gone: all that follows comes from its log.
        session = Session.resume(CONVERSATION, store=logs)
        records = session.records()
        results = records[2 : 2 * len(ROUNDS) + 1 : 2]
        gone = sum(bool(each.removed_by) for each in results)

        console.print("A scripted model hunts a bug through the real ctxsnip, with no key or network.")
        _heading(console, "1. You ask, and the model looks around")
        console.print(Text(f"You: {PROMPT}"))
        console.print(_rounds(results))
        console.print(Text(f"Model: {FINDING}"))
        _heading(console, "2. It snips its dead ends")
        console.print(f"Every later request would pay for those {gone} results again.")
        console.print(f"After its snip, the request has [bold]{after:,} tokens[/] in place of {before:,}.")
        _heading(console, "3. Nothing is lost")
        console.print(Text(f"You: {FOLLOW_UP}"))
        console.print("The model no longer sees db.ts. It recalls the file, word for word:")
        first, *rest = recalled[recalled.index(_TIMEOUT) :].splitlines()
        console.print(Text(f"    {first}\n    … and {len(rest)} more lines", "dim"))
        console.print(Text(f"Model: {answer}"))
        console.print(f"The log still has all {len(records)} messages, and you can undo any cut.")
        if with_log:
            _heading(console, "The cut, as one line of the log")
            line = next(entry for entry in session.log() if entry.get("subtype") == "snip_boundary")
            console.print(Text(dumps(line).decode(), "dim"))
            console.print(f"On resuming: {session.resumed.removed} removed, {session.resumed.relinked} relinked.")
    _heading(console, "Next")
    console.print("Real models seldom snip unasked, so ctxsnip also cuts by itself when that pays.")
    console.print("    ctxsnip replay           what it would have saved on your own history")
    console.print("    ctxsnip run -- claude    try it; or codex, or opencode")


def _heading(console: Console, text: str) -> None:
    console.print(Text(f"\n{text}", "bold cyan"))


def _rounds(results: Sequence[Record]) -> Padding:
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_column()
    table.add_column(justify="right")
    for (tool, what, _), result in zip(ROUNDS, results, strict=True):
        did = f"It searches for {what}" if tool == "search" else f"It reads {what}"
        table.add_row(Text(did), f"{result.tokens:,} tokens", "a dead end" if result.removed_by else "the cause")
    return Padding.indent(table, 4)
