"""A request on its way out, and all that is needed to record its response or to try it again."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ctxsnip.core.codec import Json, Payload
from ctxsnip.core.cost import Model
from ctxsnip.core.entries import Edit, OwnCall
from ctxsnip.core.facts import Head, Lifetime
from ctxsnip.engine.layout import State
from ctxsnip.engine.marks import Placed


@dataclass(frozen=True, slots=True)
class Request:
    """What a client asked to send."""

    head: Head
    # The dialect's `head_fields`, decoded.
    fields: Json
    # None in a headless session: the history is what was handed over.
    messages: Sequence[Payload] | None
    aside: bool = False
    # The caller flushes the conversation once the request has left, so its messages can be logged then.
    flushes: bool = False


@dataclass(slots=True, eq=False)
class Turn:
    request: Request
    aside: bool
    # What to send: the messages, and the fields that differ from the request's.
    messages: list[Payload]
    fields: Json
    changed: bool
    started_at: float
    model: Model
    tip: str | None
    view: str | None
    end: State
    placed: Placed
    estimate: int
    whole_estimate: int
    window: int
    lifetime: Lifetime | None
    # Our tools that the request declares.
    tools: dict[str, str]
    memo: Json = field(default_factory=dict)
    # What is being tried after a refusal. It is logged once the provider accepts it.
    trial: tuple[Edit, ...] = ()
    refusal: str = ""
    repeated: bool = False
    overflowed: bool = False
    finished: bool = False
    # The last message of the response, once it is logged.
    reply_tip: str | None = None
    calls_seen: dict[str, OwnCall] = field(default_factory=dict)
