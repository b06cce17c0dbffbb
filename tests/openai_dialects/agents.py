"""A small agent that speaks either OpenAI format, through the library or through the proxy."""

import http.client
import json
import uuid
from contextlib import ExitStack, closing

from ctxsnip import Session
from ctxsnip.core.options import Options
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.fakes import Chat, Rejected, Responses, call, last_result, say, serve, think

WAYS = ("library", "proxy", "streamed")
SYSTEM = {"role": "system", "content": "Be careful."}


def noise(name, size=6000):
    return f"<{name}> " + "lorem ipsum " * (size // 12)


def user(text):
    return {"role": "user", "content": text}


class ResponsesFormat:
    name, fake, key, model = "responses", Responses, "input", "gpt-5.5"

    def tools(self, ours):
        theirs = [{"type": "function", "name": "read"}, {"type": "custom", "name": "exec"}]
        functions = [{"type": "function", **tool} for tool in ours]
        return theirs + [{"type": "namespace", "name": "mcp__ctxsnip", "tools": functions}] * bool(ours)

    def said(self, reply):
        return reply["output"]

    def calls(self, reply):
        made = [item for item in reply["output"] if item["type"] in ("function_call", "custom_tool_call")]
        return [(item, item["name"], json.loads(item.get("arguments", "{}"))) for item in made]

    def result(self, made, text):
        return {"type": made["type"] + "_output", "call_id": made["call_id"], "output": text}

    def meta(self, made):
        return {"callId": made["call_id"]}


class ChatFormat:
    name, fake, key, model = "chat", Chat, "messages", "gpt-4.1"

    def tools(self, ours):
        named = [tool | {"name": f"ctxsnip_{tool['name']}"} for tool in ours]
        return [{"type": "function", "function": tool} for tool in [{"name": "read"}, *named]]

    def said(self, reply):
        return [reply["choices"][0]["message"]]

    def calls(self, reply):
        made = self.said(reply)[0].get("tool_calls", [])
        return [(each, each["function"]["name"], json.loads(each["function"]["arguments"])) for each in made]

    def result(self, made, text):
        return {"role": "tool", "tool_call_id": made["id"], "content": text}

    def meta(self, made):
        return {}  # as OpenCode, which sends no call id


RESPONSES, CHAT = ResponsesFormat(), ChatFormat()


class Library:
    def __init__(self, form, fake, folder, options):
        self._open = lambda: Session("test", store=folder, dialect=form.name, **options)
        self.fake, self.session, self.tools = fake, self._open(), []

    @property
    def warnings(self):
        return self.session.warnings

    def send(self, body, headers):
        def create(**request):
            try:
                return self.fake.respond(request)
            except Rejected as error:
                error.status_code = error.status
                raise

        return self.session.send(create, body)

    def run(self, form, made, name, arguments):
        return self.session.execute(made)

    def restart(self):
        self.session = self._open()

    def close(self):
        pass


class Proxied:
    def __init__(self, fake, folder, options, streamed):
        self.fake, self._streamed = fake, streamed
        self._outer, self._inner = ExitStack(), ExitStack()
        upstream = self._outer.enter_context(serve(fake)).url
        self._config = ProxyConfig(upstream=upstream, store=folder, options=Options(**options))
        self.restart()
        listed = self._mcp("tools/list", {})["tools"]
        self.tools = [
            {"name": t["name"], "description": t["description"], "parameters": t["inputSchema"]} for t in listed
        ]

    @property
    def warnings(self):
        return self.proxy.warnings

    def post(self, path, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._connection.request("POST", path, data, {"content-type": "application/json", **(headers or {})})
        response = self._connection.getresponse()
        return response.status, response.read()

    def _mcp(self, method, params):
        _, answer = self.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        return json.loads(answer)["result"]

    def send(self, body, headers):
        status, answer = self.post(self.fake.path, body | {"stream": self._streamed}, headers)
        if status != 200:
            raise Rejected(answer.decode(), status)
        sent = self.fake.last
        assert answer == (
            b"".join(self.fake.events(sent.reply, sent.body)) if self._streamed else json.dumps(sent.reply).encode()
        )
        return json.loads(json.dumps(sent.reply))

    def run(self, form, made, name, arguments):
        params = {"name": name.removeprefix("ctxsnip_"), "arguments": arguments, "_meta": form.meta(made)}
        return form.result(made, self._mcp("tools/call", params)["content"][0]["text"])

    def restart(self):
        self._inner.close()
        self.proxy = self._inner.enter_context(running(self._config))
        connection = http.client.HTTPConnection(self.proxy.url.removeprefix("http://"), timeout=60)
        self._connection = self._inner.enter_context(closing(connection))

    def stop_upstream(self):
        self._outer.close()

    def close(self):
        self._inner.close()
        self._outer.close()


class Agent:
    """Keeps its whole history and knows nothing of cuts. The test tells the model what to do at each step."""

    def __init__(self, form, way, folder, fake=None, **options):
        self.form, self.fake = form, fake or form.fake()
        if way == "library":
            self.link = Library(form, self.fake, folder, options)
        else:
            self.link = Proxied(self.fake, folder, options, streamed=way == "streamed")
        self.fields = {"model": form.model, "tools": form.tools(self.link.tools)}
        self.headers = {"x-opencode-session-id": f"ses_{uuid.uuid4().hex}"}
        self.history = [SYSTEM, user("Find the launch code.")]

    @property
    def body(self):
        return self.fields | {self.form.key: self.history}

    @property
    def seen(self):
        """The latest request, as the provider got it."""
        return self.fake.last

    def ask(self, *turn):
        self.fake.script = lambda _: turn
        reply = self.link.send(self.body, self.headers)
        self.history += self.form.said(reply)
        return reply

    def step(self, *turn, results=()):
        """One request, and the results of its calls."""
        results = iter(results)
        for made, name, arguments in self.form.calls(self.ask(*turn)):
            ours = name.endswith(("snip", "recall"))
            self.history.append(
                self.link.run(self.form, made, name, arguments) if ours else self.form.result(made, next(results))
            )

    def read(self, *names, size=6000):
        """One round a name."""
        for name in names:
            self.step(think(f"On to {name}."), call("read", path=f"{name}.log"), results=[noise(name, size)])

    def snip(self, *needles, force=True):
        """Name the messages that hold these texts, and return the answer."""
        self.step(think(), lambda seen: call("snip", message_ids=[seen.tag_of(each) for each in needles], force=force))
        return last_result(self.history)

    def snip_range(self, first, last):
        self.step(think(), lambda seen: call("snip", from_=seen.tag_of(first), to=seen.tag_of(last), force=True))
        return last_result(self.history)

    def recall(self, **arguments):
        self.step(think(), call("recall", arguments))
        return last_result(self.history)

    def finish(self, text="Done.", then="Go on."):
        """End the turn, and have the user speak again. Return the request that the model answered."""
        self.ask(think(), say(text))
        self.history.append(user(then))
        return self.seen
