"""The ways in which a kept conversation reaches ctxsnip, and what is asked of its log.

The generator and the test both go through these, so that the release and the current code get the same questions.
"""

import contextlib
import http.client
import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from click.testing import CliRunner

from ctxsnip import Options, Session
from ctxsnip.cli.main import main
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.fakes import Anthropic, Chat, Responses, serve, text_of

FAKES = {"anthropic": Anthropic, "responses": Responses, "chat": Chat}
PROJECT = "/made/up/orchard"
_RECORD = ("id", "uuid", "parent_uuid", "removed_by", "cleared", "pinned")
_CHANGE = ("trigger", "reason", "removed_uuids", "tokens_freed", "cleared", "notes")


@dataclass
class Way:
    # From the client's request to the reply. The fake records what went upstream.
    send: Callable
    warnings: Callable
    session: Session | None = None
    mcp: Callable | None = None


def through(setup, store, fake, **more):
    """Open the way that a kept conversation's `setup` names."""
    return _WAYS[setup["way"]](setup, store, fake, setup["options"] | more)


@contextlib.contextmanager
def _library(setup, store, fake, options):
    """A request to a headless session holds only the new messages."""
    headless = setup["way"] == "headless"
    session = Session(
        setup["name"], store=store, dialect=setup["dialect"], headless=headless, project=PROJECT, **options
    )

    def send(request):
        if headless:
            request = dict(request)
            session.add(*request.pop("messages"))
        return session.send(lambda **prepared: fake.respond(prepared), request)

    yield Way(send, lambda: session.warnings, session=session)


@contextlib.contextmanager
def _proxy(setup, store, fake, options):
    headers = {"content-type": "application/json", "authorization": "Bearer dummy"}
    named = {setup["header"]: setup["name"]} if setup["header"] else {}

    def post(path, body, more):
        with contextlib.closing(http.client.HTTPConnection(proxy.url.removeprefix("http://"), timeout=60)) as link:
            link.request("POST", path, json.dumps(body), headers | more)
            response = link.getresponse()
            answer = response.read()
        assert response.status == 200, answer
        return json.loads(answer)

    def mcp(method, params):
        return post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, {})["result"]

    with serve(fake) as upstream:
        own_tools = setup["way"] == "own-tools"
        config = ProxyConfig(
            upstream=upstream.url, store=store, own_tools=own_tools, project=PROJECT, options=Options(**options)
        )
        with running(config) as proxy:
            yield Way(lambda request: post(fake.path, request, named), lambda: proxy.warnings, mcp=mcp)


@contextlib.contextmanager
def _langchain(setup, store, fake, options):
    """A request holds LangChain's own messages, and the reply is the whole history after the agent's run."""
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_core.messages import messages_from_dict, messages_to_dict

    from ctxsnip.adapters.langchain import Ctxsnip

    def read(file_path: str) -> str:
        """Read a file."""
        return page(file_path)

    def send(request):
        state = {"messages": messages_from_dict(request["messages"])}
        return messages_to_dict(agent.invoke(state, {"configurable": {"thread_id": setup["name"]}})["messages"])

    with serve(fake) as upstream:
        model = ChatAnthropic(model="claude-opus-5-6", base_url=upstream.url, api_key="dummy", max_tokens=300)
        agent = create_agent(model, [read], middleware=[Ctxsnip(store=store, project=PROJECT, **options)])
        # An adapter's warnings go to the logger only.
        yield Way(send, list)


_WAYS = {"library": _library, "headless": _library, "proxy": _proxy, "own-tools": _proxy, "langchain": _langchain}


def page(name, size=400):
    """Made-up text that names itself in its middle, which no notice and no cleared result quotes."""
    half = "rows of pear trees, " * (size // 40)
    return f"{half}<<{name}>> {half}café ✓"


def pages_in(request):
    return sorted(set(re.findall(r"<<([\w.-]+)>>", text_of(request))))


def sent_for(setup, store, request, before=None, **more):
    """Return the request that goes upstream for the client's. The strict fake must take it at the first try."""
    fake = FAKES[setup["dialect"]]()
    with through(setup, store, fake, **more) as way:
        if before:
            before(way)
        way.send(request)
        assert way.warnings() == []
    assert not fake.rejections
    (sent,) = fake.requests
    if setup["way"] == "langchain":  # the other fields are the framework's, and change with its version
        return {key: sent.body[key] for key in ("tools", "messages")}
    return sent.body


def pages_sent_next(case, store, steer=lambda session: None):
    """Return what is in view after a change by hand. With no automatic cuts, only the log and that change decide."""

    def before(way):
        steer(way.session or Session.resume(case["log"], store=store))

    onward = case["next"]["onward"]
    return pages_in(sent_for(onward["setup"], store, onward["request"], before, auto=False))


def answered_over_mcp(setup, store, params):
    with through(setup, store, FAKES[setup["dialect"]]()) as way:
        return way.mcp("tools/call", params)


def records_of(session):
    return [{name: getattr(record, name) for name in _RECORD} for record in session.records()]


def boundaries_of(session):
    cuts = [
        {"uuid": cut.uuid} | {name: getattr(cut.snip_metadata, name) for name in _CHANGE}
        for cut in session.boundaries()
    ]
    return json.loads(json.dumps(cuts))


def command(store, *arguments):
    """Run a command, and return what it printed."""
    result = CliRunner().invoke(main, [*arguments, "--store", store], catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def report(store, *arguments):
    return json.loads(command(store, *arguments, "--json"))
