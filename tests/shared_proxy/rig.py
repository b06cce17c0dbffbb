"""Replicas as processes, and a client that goes round them as a plain load balancer would send it."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import time

import anthropic
import httpx2

from ctxsnip import Session
from ctxsnip.store.opening import open_store
from tests.harness import post

TOKENS = {"ann": "ann-0123456789abcdef", "bob": "bob+/0123456789abcdef=="}
LISTED = ",".join(f"{name}={token}" for name, token in TOKENS.items())
KEY = "sk-secret-dummy"


def eventually(check):
    deadline = time.monotonic() + 60
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def entries(store, key):
    return [json.loads(line) for line in open_store(store).read(key)]


def boundaries(store, key):
    return [entry for entry in entries(store, key) if entry.get("subtype") == "snip_boundary"]


class Replica:
    def __init__(self, log, *arguments):
        self._log = log
        command = [sys.executable, "-m", "ctxsnip", "serve", "--port=0", *arguments]
        with log.open("wb") as file:
            self.process = subprocess.Popen(command, env=os.environ | {"CTXSNIP_TOKENS": LISTED}, stderr=file)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def logged(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    @property
    def url(self):
        return eventually(lambda: [line["url"] for line in self.logged if "url" in line])[0]


class Balanced(httpx2.HTTPTransport):
    """A way in for `harness.Client`. Each try goes to the next address, dead or alive. Retries are the SDK's own."""

    def __init__(self, fake, store, urls, name="talk", tenant="ann", *, stream=False, tools=True):
        super().__init__()
        self.fake, self.name, self._stream = fake, name, stream
        self.store = open_store(store).scoped(tenant)
        self.headers = {"x-ctxsnip-token": TOKENS[tenant]} | ({"x-ctxsnip-conversation": name} if name else {})
        # Functions of the request, each of which runs inside the provider before the model answers one try.
        self.meanwhile = []
        self.go_round(*urls)
        self.sdk = anthropic.Anthropic(
            base_url=urls[0], api_key=KEY, default_headers=self.headers, http_client=httpx2.Client(transport=self)
        )
        self.tools = [
            {"name": f"mcp__ctxsnip__{each['name']}", "description": "", "input_schema": each["inputSchema"]}
            for each in (self.mcp("tools/list")["tools"] if tools else ())
        ]
        self.go_round(*urls)

    def go_round(self, *urls):
        self._urls = itertools.cycle(urls)

    def handle_request(self, request):
        self.url = next(self._urls)
        request.url = httpx2.URL(self.url + request.url.raw_path.decode())
        return super().handle_request(request)

    def send(self, body, aside=False):
        def turn(request, parts=self.fake.script[:1]):
            return (self.meanwhile.pop(0)(request) if self.meanwhile else None) or parts

        self.fake.script[:] = [turn] * 5
        body = body | {"tools": [*body["tools"], *self.tools]}
        if not self._stream:
            return self.sdk.messages.create(**body).to_dict()
        with self.sdk.messages.stream(**body) as stream:
            return stream.get_final_message().to_dict(exclude_none=True)

    def mcp(self, method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        for url in itertools.islice(self._urls, 3):
            with contextlib.suppress(ConnectionRefusedError):
                return json.loads(post(url, "/mcp", message, self.headers)[1])["result"]
        raise ConnectionRefusedError

    def execute(self, block):
        name, meta = block["name"].rpartition("_")[2], {"claudecode/toolUseId": block["id"]}
        result = self.mcp("tools/call", name=name, arguments=block["input"], _meta=meta)
        failed = {"is_error": True} if result["isError"] else {}
        return {"type": "tool_result", "tool_use_id": block["id"], "content": result["content"][0]["text"], **failed}

    @property
    def session(self):
        return Session(self.name, store=self.store)
