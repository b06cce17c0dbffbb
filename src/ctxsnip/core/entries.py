"""The lines of a log. docs/log-format.md describes them for readers."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct, field

from ctxsnip.core.codec import Json, dumps, loads, without_surrogates
from ctxsnip.core.facts import MALFORMED, Head, Lifetime, PlainOutput, Side, Usage, token_scale
from ctxsnip.core.ids import derive_uuid

FORMAT_VERSION = 1
# In place of a message that an earlier entry holds. Only this very object is left out when an entry is written.
HELD = Raw()

# Who or what chose an edit.
Trigger = Literal["model", "user", "auto", "microcompact", "collapse", "autocompact", "rejected"]
# What refusals have taught a conversation to do without: our breakpoints ("markers"), automatic cuts, the stripping of
# void thinking, the tools that we add, any change at all, or the size that the listed window allows.
GivenUp = Literal["markers", "auto", "stripping", "tools", "everything", "size"]
# Where a note stands that may not be the user's: inside the next tool result, inside one that is further on, or as a
# message of the model's.
Voice = Literal["tool", "later", "model"]


def timestamp(now: float) -> str:
    return datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


class MessageEntry(Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """A message. A second entry with the same uuid says that the client rewrote or moved it."""

    type: Side
    uuid: str
    parent_uuid: str | None
    timestamp: str
    digest: str
    tokens: int = 0
    # The key by which the message is found again after the client has rewritten it or its ancestors.
    alias: str = ""
    # The first message of its round.
    round_uuid: str = ""
    typed: bool = False
    plain_output: PlainOutput = ""
    fleeting: bool = False
    tagged: bool = False
    # On a client's own summary: the last message of each stretch that it replaced.
    continues: tuple[str, ...] = ()
    message: Raw = HELD


class Event(Struct, frozen=True, omit_defaults=True, rename="camel", kw_only=True, tag_field="subtype"):
    """Any line that is not a message."""

    uuid: str
    parent_uuid: str | None
    timestamp: str


class Header(Event, frozen=True, kw_only=True, tag="header"):
    version: int
    conversation: str
    dialect: str
    client: str = ""
    project: str = ""
    # For a subagent, the conversation that started it.
    parent: str = ""


class HeadChange(Event, frozen=True, kw_only=True, tag="head"):
    head: Head


class Response(Event, frozen=True, kw_only=True, tag="response"):
    """A model's response to the request that ended at `parent_uuid`, and the view that it was made under."""

    message_uuids: tuple[str, ...]
    view: str | None = None
    # What its thinking is bound to: a hash of all that was sent, and the last thinking among it.
    binding: str = ""
    thinking: str = ""
    previous_thinking: str = ""
    model: str = ""
    started_at: float = 0.0
    usage: Usage | None = None
    # Our uncorrected estimates of the prompt as sent, and as it would have been without ctxsnip.
    estimate: int = 0
    whole_estimate: int = 0
    window: int = 0
    # The cache lifetime of the client's last breakpoint, if it set any: as reported, or else as it asked.
    lifetime: Lifetime | None = None
    # What the policy carries from one request to the next, and the conversation's running totals.
    memo: Json = {}
    tally: Json = {}
    # Copied from the conversation that this one was forked from, which paid for it.
    inherited: bool = False
    # The prompt's size as we expected it, where the report is too far from that to be believed.
    expected: int = 0

    @property
    def measured(self) -> int:
        """The prompt's size as the provider's reports show it; zero if there was none."""
        return self.expected or (self.usage.prompt if self.usage else 0)

    @property
    def prompt(self) -> int:
        return self.measured or self.estimate

    @property
    def output(self) -> int:
        """The reported size of a reply with signed thinking, which a message's own estimate leaves out; else zero.

        Other reasoning is reported as output too, but is not sent back or is part of the estimate.
        """
        return self.usage.output if self.usage and self.thinking else 0

    @property
    def scale(self) -> float:
        return token_scale(self.prompt, self.estimate)


class OwnCall(Event, frozen=True, kw_only=True, tag="tool_call"):
    """A call to `snip` or `recall`, seen in the response to the request that ended at `parent_uuid`."""

    call_id: str
    tool: str
    arguments: Any
    view: str | None = None

    @property
    def answer_uuid(self) -> str:
        """Follows from the call, so that two replicas that both answer it leave one answer."""
        return derive_uuid(self.uuid, "answer")


class Recalled(Event, frozen=True, kw_only=True, tag="recall"):
    call_id: str
    recalled_uuids: tuple[str, ...] = ()


class Fault(Event, frozen=True, kw_only=True, tag="fault"):
    """Something that the user was warned of. It never quotes an error, which may hold a credential."""

    text: str


class Summary(Event, frozen=True, kw_only=True, tag="summary"):
    """A summary of these messages was started, is ready for a later cut, or failed."""

    state: Literal["started", "ready", "failed"]
    # Without a summary: no other is asked for until the log has this many responses.
    until: int = 0
    text: str = ""
    uuids: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Pointer(Struct, frozen=True):
    """A line that tells the model of something removed. It stands for as long as the message `to` is out of view."""

    to: str
    text: str


class Change(Struct, frozen=True, omit_defaults=True, rename="camel", kw_only=True):
    """How one view differs from the one before. All wording is stored, so that an upgrade sends the same bytes."""

    removed_uuids: tuple[str, ...]
    tokens_freed: int
    trigger: Trigger
    reason: str = ""
    thinking_dropped: int = 0
    # By message, then by call: the text that stands for a result.
    cleared: dict[str, dict[str, str]] = {}
    # Text to stand before, or after, a message. An empty one withdraws what stood there.
    notes: dict[str, str] = {}
    nudges: dict[str, str] = {}
    # By the message that each stands after.
    pointers: dict[str, Pointer] = {}
    # For the notes that quote a model or a tool. Any other holds only our own words, and stands on the user's side.
    voices: dict[str, Voice] = {}
    tagged_uuids: tuple[str, ...] = ()
    fired_snips: tuple[str, ...] = field(default=(), name="firedMarkers")
    undoes: tuple[str, ...] = ()
    pinned_uuids: tuple[str, ...] = ()
    unpinned_uuids: tuple[str, ...] = ()
    stripped_thinking: tuple[str, ...] = ()
    shed_uuids: tuple[str, ...] = ()
    # What the upstream has refused for this model. It is tried again once the log has `until` responses.
    refused: tuple[GivenUp, ...] = ()
    model: str = ""
    until: int = 0
    # What had been refused, and is tried again.
    lifted: tuple[GivenUp, ...] = ()
    # The window that the upstream turned out to have, by model.
    windows: dict[str, int] = {}
    # The user has paused the cuts, or resumed them.
    paused: bool | None = None
    # By each text that `redact` changed: where in the messages its words stand. See conversation/quotations.py.
    redacted: dict[str, list[tuple[int, int, str, int, int]]] = {}
    # By pinned path, the messages that are pinned for its sake. None unpins it.
    pinned_files: dict[str, tuple[str, ...] | None] = {}

    @property
    def results_cleared(self) -> int:
        """An empty text stands for output that went with its message."""
        return sum(bool(text) for texts in self.cleared.values() for text in texts.values())


class PendingSnip(Event, frozen=True, kw_only=True, tag="snip_marker"):
    """What a `snip` call chose. It becomes a boundary in a history that holds the call and its result."""

    call_id: str
    answer: str
    arguments_digest: str = ""
    removed_uuids: tuple[str, ...] = ()
    cleared: dict[str, dict[str, str]] = {}
    tokens: int = 0
    force: bool = False


class Edit(Event, frozen=True, kw_only=True, tag="view_change"):
    """The change from the view `previous` to the view named by this entry's uuid, made at `parent_uuid`."""

    snip_metadata: Change
    previous: str | None = None


class Boundary(Edit, frozen=True, kw_only=True, tag="snip_boundary"):
    """An edit that takes something out of the model's view."""


class Segment(Struct, frozen=True, rename="camel"):
    head_uuid: str
    tail_uuid: str


class Compaction(Struct, frozen=True, rename="camel"):
    preserved_segment: Segment
    pre_tokens: int
    trigger: Literal["auto"]


class CompactBoundary(Boundary, frozen=True, kw_only=True, tag="compact_boundary"):
    """A summary stands for all that came before the preserved segment."""

    compact_metadata: Compaction


class HiddenRound(Event, frozen=True, kw_only=True, tag="hidden_round"):
    """Calls that the proxy answered itself. The client never saw them, so they are spliced back into its history."""

    # Names the reply that the client got. These messages stand in its place.
    key: str
    message_uuids: tuple[str, ...]
    # Our results, held back because the same response also called the client's tools.
    results: list[Json] = []
    # Another name for the same reply, for a client that rewrites its call ids.
    other_key: str = ""


def context_size(last: Response | None, edits: Iterable[Edit], tokens: int) -> int:
    """The last request and its reply, plus the estimated tokens that have come since, less what has been freed."""
    size = round(last.prompt + last.output + last.scale * tokens) if last else tokens
    return max(0, size - sum(edit.snip_metadata.tokens_freed for edit in edits))


Entry = MessageEntry | Event


def envelope(name: str, parent: str | None, now: float) -> Json:
    """Return the fields that every event has."""
    return {"uuid": derive_uuid(parent, f"{name} {now}"), "parent_uuid": parent, "timestamp": timestamp(now)}


_EVENTS = (
    Header
    | HeadChange
    | Response
    | OwnCall
    | Recalled
    | PendingSnip
    | Fault
    | Summary
    | HiddenRound
    | Edit
    | Boundary
    | CompactBoundary
)
_EVENT_START = b'{"type":"system","subtype":'
_read_message = msgspec.json.Decoder(MessageEntry).decode
_read_event = msgspec.json.Decoder(_EVENTS).decode


def encode(entry: Entry) -> bytes:
    if isinstance(entry, Event):
        return b'{"type":"system",' + dumps(entry)[1:] + b"\n"
    # In JSON a raw line break can only be white space, so a blank serves as well.
    return dumps(entry).replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"


def decode(line: bytes) -> Entry:
    """Read one line, or raise ValueError. A message's own JSON is passed over, not parsed."""
    entry: Entry
    try:
        entry = _read_event(line) if line.startswith(_EVENT_START) else _read_message(line)
    except msgspec.DecodeError:
        value = loads(line)
        if isinstance(value, dict) and "subtype" in value:
            entry = msgspec.convert(value, _EVENTS)
        else:
            masked = _read_message(without_surrogates(line))
            entry = msgspec.structs.replace(masked, message=Raw(dumps(value["message"])))
    return entry


def readable(lines: Iterable[bytes]) -> Iterator[Entry]:
    """Pass over damage, for listings: one damaged log must not hide the others. Whoever opens it is told the line."""
    for line in lines:
        try:
            yield decode(line.removeprefix(BOM_UTF8))
        except (*MALFORMED, RecursionError):
            continue
