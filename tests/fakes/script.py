"""What a fake model does, in no dialect.

A turn is a part, a string (short for `say`), a list of those, or a function from the request to any of these.
"""

import threading
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Think:
    text: str


@dataclass(frozen=True)
class Say:
    text: str


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict
    id: str | None = None

    def with_id(self, call_id):
        return replace(self, id=call_id)


@dataclass(frozen=True)
class Raw:
    value: dict


@dataclass(frozen=True)
class Stop:
    reason: str


@dataclass(frozen=True)
class Report:
    prompt_tokens: int


@dataclass(frozen=True)
class Fail:
    status: int
    body: object
    headers: dict


@dataclass(frozen=True)
class Drop:
    after: int


@dataclass(frozen=True)
class Stall:
    after: int
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def release(self):
        self.released.set()

    def wait(self):
        self.reached.set()
        self.released.wait(120)


def think(text="Let me think."):
    return Think(text)


def say(text):
    return Say(text)


def call(name, arguments=None, /, **more):
    """A tool call. `from_` stands for `from`, and "snip" finds a declared `mcp__ctxsnip__snip` or the like.

    A custom (free text) tool takes `input="..."`.
    """
    return Call(name, {**(arguments or {}), **{key.removesuffix("_"): value for key, value in more.items()}})


def raw(value):
    """A content block (Messages), an output item (Responses) or extra message fields (Chat), sent as given."""
    return Raw(value)


def stop(reason):
    """End the reply for this reason, in the dialect's own word (`max_tokens`, `pause_turn`, `length`)."""
    return Stop(reason)


def report(prompt_tokens):
    """Claim this prompt size, uncached, whatever the request holds."""
    return Report(prompt_tokens)


def fail(status, body="Scripted failure.", headers=None):
    """An HTTP error. A string is wrapped in the dialect's error format; a dict or bytes go as they are."""
    return Fail(status, body, headers or {})


def drop(after=2):
    """Close the connection after this many stream events (negative: counted from the end)."""
    return Drop(after)


def stall(after=0):
    """Wait after this many stream events (0: before the headers; negative: from the end) until `.release()`.

    `.reached` is an event that is set when the wait begins.
    """
    return Stall(after)


def parts_of(turn, request):
    if callable(turn):
        return parts_of(turn(request), request)
    if isinstance(turn, list | tuple):
        return [part for each in turn for part in parts_of(each, request)]
    return [Say(turn) if isinstance(turn, str) else turn]


def first(kind, parts):
    return next((part for part in parts if isinstance(part, kind)), None)
