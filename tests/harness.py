"""A client that keeps its whole history, and the two ways in which it can reach ctxsnip."""

import contextlib
import copy
import http.client
import itertools
import json
import random
import socket
import subprocess
import sys
import time

from ctxsnip import Options, Session
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.fakes import Anthropic, Rejected, call, serve, think

READ = {"name": "Read", "description": "Read a file.", "input_schema": {"type": "object"}}
MARK = {"type": "ephemeral"}


def noise(name, size=3000):
    """Text that names itself at both ends, and is otherwise like no other."""
    words = random.Random(name)
    body = " ".join(f"{words.getrandbits(32):08x}" for _ in range(size // 9))
    return f"BEGIN-{name} {body} END-{name}"


def post(url, path, body, headers=None, method="POST"):
    data = body if isinstance(body, bytes) or body is None else json.dumps(body).encode()
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)) as connection:
        connection.request(method, path, data, {"content-type": "application/json", **(headers or {})})
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def mcp(url, method, **params):
    return json.loads(post(url, "/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})[1])["result"]


def mcp_tools(url):
    return [
        {"name": f"mcp__ctxsnip__{t['name']}", "description": t["description"], "input_schema": t["inputSchema"]}
        for t in mcp(url, "tools/list")["tools"]
    ]


class Library:
    def __init__(self, fake, store, **options):
        self.fake, self.store, self.options, self.name = fake, store, options, "talk"
        self.restart()

    def restart(self):
        self.session = Session(self.name, store=self.store, **self.options)

    def send(self, body, aside=False):
        if aside:
            return self.fake.respond(self.session.prepare(body, aside=True))
        request = self.session.prepare(body)
        while True:
            try:
                reply = self.fake.respond(request)
                break
            except Rejected as error:
                if (request := self.session.recover(error.message, error.status)) is None:
                    raise
        self.session.observe(reply)
        return reply

    def execute(self, block):
        return self.session.execute(block)

    @property
    def warnings(self):
        return self.session.warnings

    def close(self):
        pass


class Proxied:
    def __init__(self, fake, store, **options):
        self.fake, self.store, self.options, self.name = fake, store, options, "talk"
        self._upstream, self._proxy = contextlib.ExitStack(), contextlib.ExitStack()
        self.upstream = self._upstream.enter_context(serve(fake))
        self.restart()
        self.tools = mcp_tools(self.url)

    def restart(self):
        self._proxy.close()
        config = ProxyConfig(upstream=self.upstream.url, store=self.store, options=Options(**self.options))
        self.proxy = self._proxy.enter_context(running(config))
        self.url = self.proxy.url

    @property
    def headers(self):
        return {"x-api-key": "sk-secret-dummy"} | ({"x-claude-code-session-id": self.name} if self.name else {})

    def send(self, body, aside=False):
        body = body | {"tools": [*body["tools"], *self.tools]}
        status, reply, _ = post(self.url, "/v1/messages?beta=true", body, self.headers)
        if status != 200:
            raise Rejected(json.loads(reply)["error"]["message"], status)
        return json.loads(reply)

    def execute(self, block):
        name, meta = block["name"].rpartition("_")[2], {"claudecode/toolUseId": block["id"]}
        result = mcp(self.url, "tools/call", name=name, arguments=block["input"], _meta=meta)
        failed = {"is_error": True} if result["isError"] else {}
        return {"type": "tool_result", "tool_use_id": block["id"], "content": result["content"][0]["text"], **failed}

    @property
    def session(self):
        """The same log, as a command would open it from another process."""
        return Session(self.name, store=self.store, **self.options)

    @property
    def warnings(self):
        return self.proxy.warnings

    def close(self):
        self._proxy.close()
        self._upstream.close()


class Client:
    """Plays both the agent and, through the fake's script, the model."""

    def __init__(self, door):
        self.door, self.fake = door, door.fake
        self.history = []
        self.head = {"model": "claude-opus-5-6", "max_tokens": 1000, "thinking": {"type": "adaptive"}}
        self.head |= {"system": [{"type": "text", "text": "You are an agent."}], "tools": [READ]}
        # Move a cache marker along with the last message, as Claude Code does.
        self.marks = False

    @property
    def session(self):
        return self.door.session

    @property
    def sent(self):
        return self.fake.last

    def body(self, *more):
        messages = [*self.history, *more]
        if self.marks:
            last = messages[-1] = copy.deepcopy(messages[-1])
            if isinstance(last["content"], str):
                last["content"] = [{"type": "text", "text": last["content"]}]
            last["content"][-1]["cache_control"] = MARK
        return self.head | {"messages": messages}

    def type(self, text):
        self.history.append({"role": "user", "content": text})

    def ask(self, *turn):
        """Send the history, have the model answer with this turn, and return its calls."""
        self.fake.script[:] = [list(turn) or "Done."]
        reply = self.door.send(self.body())
        self.history.append({"role": "assistant", "content": reply["content"]})
        return [block for block in reply["content"] if block["type"] == "tool_use"]

    def answer(self, *blocks):
        self.history.append({"role": "user", "content": list(blocks)})

    def read(self, name, text=None, *beside, size=3000):
        (block,) = self.ask(think(), call("Read", file_path=name))
        content = noise(name, size) if text is None else text
        self.answer({"type": "tool_result", "tool_use_id": block["id"], "content": content}, *beside)

    def use(self, tool, *said, **arguments):
        """Have the model call one of our tools, and return the answer. An argument may be a function of the request."""

        def turn(request):
            return call(tool, **{key: value(request) if callable(value) else value for key, value in arguments.items()})

        (block,) = self.ask(think(), *said, turn)
        result = self.door.execute(block)
        self.answer(result)
        return result["content"]

    def snip(self, *needles, **arguments):
        return self.use("snip", message_ids=lambda request: [request.tag_of(each) for each in needles], **arguments)

    def explore(self, *names):
        self.type("Find the bug.")
        for name in names:
            self.read(name)


def text(words):
    return {"type": "text", "text": words}


def tag(needle):
    return lambda request: request.tag_of(needle)


@contextlib.contextmanager
def client_through(door, store, fake=None, **options):
    with contextlib.closing(door(fake or Anthropic(), str(store), **{"auto": False, **options})) as opened:
        yield Client(opened)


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
