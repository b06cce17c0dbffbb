"""The ways in which a client can reach ctxsnip. Each speaks the dialect of the fake behind it."""

import contextlib
import json

from ctxsnip import Options, Session
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.fakes import Rejected, serve
from tests.harness.dialect import dialect_of
from tests.harness.web import mcp, mcp_tools, post


class _Door:
    def __init__(self, fake, store, **options):
        self.fake, self.store, self.options, self.name = fake, store, options, "talk"
        self.dialect = dialect_of(fake)

    def _open(self):
        return Session(self.name, store=self.store, dialect=self.dialect.name, **self.options)


class Library(_Door):
    id = "library"
    own_tools = False

    def __init__(self, fake, store, **options):
        super().__init__(fake, store, **options)
        self.restart()

    def restart(self):
        self.session = self._open()

    def switch_to(self, name):
        self.name = name
        self.restart()

    def send(self, body, aside=False):
        if aside:
            return self.fake.respond(self.session.prepare(body, aside=True))
        return self.session.send(self._create, body)

    def _create(self, **request):
        try:
            return self.fake.respond(request)
        except Rejected as error:
            error.status_code = error.status  # where the SDKs have it
            raise

    def execute(self, made):
        return self.session.execute(made)

    @property
    def warnings(self):
        return self.session.warnings

    def close(self):
        pass


class Proxied(_Door):
    """Also checks that each reply arrives byte for byte as the provider sent it."""

    id = "proxy"
    own_tools = False

    def __init__(self, fake, store, **options):
        super().__init__(fake, store, **options)
        self.extra_headers = {}
        self._upstream, self._proxy = contextlib.ExitStack(), contextlib.ExitStack()
        self.upstream = self._upstream.enter_context(serve(fake))
        self.restart()
        # Added to each request.
        self.tools = [] if self.own_tools else mcp_tools(self.url, self.dialect)

    def restart(self):
        self._proxy.close()
        options = Options(**self.options)
        config = ProxyConfig(upstream=self.upstream.url, store=self.store, options=options, own_tools=self.own_tools)
        self.proxy = self._proxy.enter_context(running(config))
        self.url = self.proxy.url

    def switch_to(self, name):
        self.name = name

    @property
    def headers(self):
        return self.dialect.headers(self.name) | self.extra_headers

    def with_tools(self, body):
        return body | {"tools": [*body["tools"], *self.tools]} if "tools" in body else body

    def send(self, body):
        answer = self._post(body)
        assert any(answer == json.dumps(sent.reply).encode() for sent in reversed(self.fake.requests))
        return json.loads(answer)

    def _post(self, body):
        status, answer, _ = post(self.url, self.fake.path + self.dialect.query, self.with_tools(body), self.headers)
        if status != 200:
            error = json.loads(answer)
            raise Rejected(error["error"]["message"], status, body=error)
        return answer

    def execute(self, made):
        name, arguments = self.dialect.tool(made).rpartition("_")[2], self.dialect.arguments(made)
        result = mcp(self.url, "tools/call", name=name, arguments=arguments, _meta=self.meta(made))
        return self.dialect.result(made, result["content"][0]["text"], result["isError"])

    def meta(self, made):
        return self.dialect.mcp_meta(made)

    @property
    def session(self):
        """The same log, as a command would open it from another process."""
        return self._open()

    @property
    def warnings(self):
        return self.proxy.warnings

    def stop_upstream(self):
        self._upstream.close()

    def close(self):
        self._proxy.close()
        self._upstream.close()


class Streamed(Proxied):
    """It does not ask for usage, so a Chat Completions stream carries none."""

    id = "streamed"

    def send(self, body):
        answer, sent = self._post(body | {"stream": True}), self.fake.last
        assert answer == b"".join(self.fake.events(sent.reply, sent.body))
        return json.loads(json.dumps(sent.reply))


class McpWithIds(Proxied):
    """In every dialect, the client tells the MCP endpoint which call it is making."""

    id = "mcp-with-ids"

    def meta(self, made):
        return {"callId": made.get("call_id") or made["id"]}


class McpWithoutIds(Proxied):
    id = "mcp-without-ids"

    def meta(self, made):
        return {}


class OwnTools(Proxied):
    """The proxy answers the two tools itself, so a reply may be made of several: see `Client.ask`."""

    id = "own-tools"
    own_tools = True

    def send(self, body):
        return json.loads(self._post(body))


DOORS = (Library, Proxied, Streamed)
