"""Strict fake providers with a scripted model. They share no code with ctxsnip.

    fake = Anthropic([
        [think("Where is it?"), call("Read", file_path="a.txt")],
        lambda request: call("snip", message_ids=[request.tag_of("noise")]),
        fail(529, "Overloaded"),
        "The port is wrong.",
    ])

    reply = fake.respond(body, headers)     # in process; raises Rejected as the provider would
    with serve(fake) as server:             # or on loopback; several dialects may share the port
        anthropic.Anthropic(base_url=server.url, api_key="dummy").messages.create(...)

    assert not fake.rejections
    assert "noise" not in fake.last.text
    assert extends(fake.requests[1], fake.requests[0])
    assert fake.last.usage.read > 0

`Responses` and `Chat` play the same scripts, and so do `Bedrock` and `Vertex` in `clouds.py`.
`script.py` has the parts of a turn, `provider.py` the options and the record, `reading.py` the questions to ask,
and `errors.py` real servers' refusals.
"""

from tests.fakes.anthropic import Anthropic
from tests.fakes.cache import Clock, Usage
from tests.fakes.chat import Chat
from tests.fakes.provider import Rejected, Request
from tests.fakes.reading import (
    cuts_in,
    exchanges_in,
    extends,
    history,
    last_result,
    plain,
    results_in,
    tag_of,
    tags_in,
    text_of,
    tool_names,
)
from tests.fakes.responses import Responses
from tests.fakes.script import call, drop, fail, raw, report, say, stall, stop, think
from tests.fakes.server import serve

__all__ = [
    "Anthropic",
    "Chat",
    "Clock",
    "Rejected",
    "Request",
    "Responses",
    "Usage",
    "call",
    "cuts_in",
    "drop",
    "exchanges_in",
    "extends",
    "fail",
    "history",
    "last_result",
    "plain",
    "raw",
    "report",
    "results_in",
    "say",
    "serve",
    "stall",
    "stop",
    "tag_of",
    "tags_in",
    "text_of",
    "think",
    "tool_names",
]
