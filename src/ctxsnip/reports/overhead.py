"""What the client costs by itself: its system prompt and tools, tools never called, and a cache that it breaks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from ctxsnip import prices
from ctxsnip.core.bets import TELLING
from ctxsnip.core.codec import Json, loads
from ctxsnip.core.cost import Model, Tally
from ctxsnip.core.entries import Boundary, Entry, HeadChange, Header, MessageEntry, Response
from ctxsnip.core.facts import MALFORMED, Head, Usage
from ctxsnip.core.options import Options
from ctxsnip.core.tools import own_tools
from ctxsnip.core.totals import Totals
from ctxsnip.dialects.registry import DIALECTS

# Finds the names in a reply without parsing it. Inside a text, the quotes are escaped.
_NAMES = re.compile(rb'"(?:name|namespace)": ?"[^"]*"|"type": ?"\w+_call"')
_SERVER = re.compile(r"mcp__(.+?)(?:__|\.).")
_LIST_PRICES = Options()


@dataclass(slots=True)
class Spent:
    """Prompt tokens, added up over requests."""

    requests: int = 0
    tokens: int = 0
    dollars: float = 0.0

    def add(self, requests: int, tokens: float, dollars: float) -> None:
        self.requests += requests
        self.tokens += round(tokens)
        self.dollars += dollars

    def as_json(self) -> Json:
        return {"requests": self.requests, "tokens": self.tokens, "dollars": round(self.dollars, 6)}


class Break(NamedTuple):
    """A request that could have read the cache, had the client not changed what it had sent before."""

    conversation: str
    timestamp: str
    cause: str
    tokens: int
    dollars: float


class _Asked(Struct, gc=False):
    """What a response's request began with, and how many rewrites and cuts of ours the log had seen by then."""

    response: Response
    head: Head
    opening: str
    opening_tokens: int
    rewrites: int
    cuts: int
    # That of the response before it in its history.
    before: str


class LogReading:
    """Follows one log's entries."""

    def __init__(self, key: str) -> None:
        self.key, self.dialect = key, ""
        self.asked: dict[str, _Asked] = {}
        self.called: set[str] = set()

    def responses(self, entries: Iterable[Entry]) -> Iterator[Response]:
        head, rewrites, cuts = Head(), 0, 0
        parents: dict[str, str | None] = {}
        # By message: the response that it is, and for the system messages that open a history, their tokens so far.
        said: dict[str, str] = {}
        opening: dict[str | None, int] = {None: 0}
        opened_by, latest, seen = "", tuple[str, ...](), set[bytes]()
        for entry in entries:
            if isinstance(entry, MessageEntry):
                # A client may send back the newest reply in another form, which no cache holds yet.
                rewrites += entry.uuid in parents and entry.uuid not in latest
                parents[entry.uuid] = entry.parent_uuid
                if entry.type == "system" and entry.parent_uuid in opening:
                    opened_by, opening[entry.uuid] = entry.uuid, opening[entry.parent_uuid] + entry.tokens
                elif entry.type == "assistant" and not seen.issuperset(names := _NAMES.findall(entry.message)):
                    # Two namespaces may hold one name.
                    seen.update(name for name in names if not name.startswith(b'"namespace'))
                    self._note_calls(entry)
            elif isinstance(entry, Response):
                at, steps = entry.parent_uuid, len(parents)
                while at and at not in said and (steps := steps - 1) > 0:
                    at = parents.get(at)
                tokens, before = opening.get(opened_by, 0), said.get(at or "", "")
                self.asked[entry.uuid] = _Asked(entry, head, opened_by, tokens, rewrites, cuts, before)
                said |= dict.fromkeys(latest := entry.message_uuids, entry.uuid)
                yield entry
            elif isinstance(entry, HeadChange):
                head = entry.head
            elif isinstance(entry, Header):
                self.dialect = entry.dialect
            else:
                change = getattr(entry, "snip_metadata", None)
                cuts += isinstance(entry, Boundary) or bool(change and change.tokens_freed)

    def _note_calls(self, entry: MessageEntry) -> None:
        with suppress(*MALFORMED, RecursionError):
            message = loads(bytes(entry.message))
            self.called.update(call.name for call in DIALECTS[self.dialect].describe(message).calls)
            # A provider's own tool is declared by its type.
            self.called.add(str(message.get("type")).removesuffix("_call"))


@dataclass(slots=True)
class Overhead:
    # The system prompt and tools.
    head: Spent = field(default_factory=Spent)
    breaks: list[Break] = field(default_factory=list)
    # Requests from logs that are too old to name their tools.
    undeclared: int = 0
    _called: set[str] = field(default_factory=set)
    _by_tools: dict[tuple[tuple[str, int], ...], Spent] = field(default_factory=lambda: defaultdict(Spent))
    _estimated: Counter[tuple[tuple[str, int], ...]] = field(default_factory=Counter)
    _models: dict[tuple[str, str], Model] = field(default_factory=dict)

    def add(self, log: LogReading, response: Response, tally: Tally, share: Totals) -> None:
        """Dollars are a share of what the request is logged to have cost, so they follow the prices of its time."""
        asked, usage = log.asked[response.uuid], response.usage or Usage(fresh=share.prompt_tokens)
        if (model := self._models.get(name := (response.model, log.dialect))) is None:
            model = self._models[name] = prices.look_up(*name, _LIST_PRICES)
        lifetime = "1h" if tally.extended else response.lifetime
        listed = model.cost(usage, lifetime)
        rate = share.dollars / listed if listed else 0.0
        estimate = asked.head.tokens + asked.opening_tokens
        tokens = min(prompt := usage.prompt, round(estimate * response.scale))
        dollars = rate * model.cost(_start_of(usage, tokens), lifetime) * model.factor(prompt)
        self.head.add(1, tokens, dollars)
        self.undeclared += asked.head.has_tools and not asked.head.declared
        if estimate and asked.head.declared:
            self._by_tools[asked.head.declared].add(1, tokens, dollars)
            self._estimated[asked.head.declared] += estimate

        before = log.asked.get(asked.before)
        if not (before and (earlier := before.response.usage) and response.usage):
            return
        lost = min(earlier.read + earlier.written, prompt) - usage.read
        if lost < TELLING or response.started_at - before.response.started_at > model.seconds(response.lifetime):
            return
        if cause := _cause(before, asked):
            dearer = (model.write_price(lifetime) if usage.written else model.input) - model.read
            dollars = rate * lost * dearer * model.factor(prompt) / 1e6
            self.breaks.append(Break(log.key, response.timestamp, cause, lost, dollars))

    def finish(self, log: LogReading) -> None:
        self._called |= log.called

    def unused(self) -> tuple[dict[str, Spent], dict[str, Spent]]:
        """Return the MCP servers of which no tool was called, and the other such tools, the dearest first."""
        used = {_server_of(name) for name in self._called}
        servers: dict[str, Spent] = defaultdict(Spent)
        tools: dict[str, Spent] = defaultdict(Spent)
        for declared, spent in self._by_tools.items():
            ours, weights = own_tools(tuple(name for name, _ in declared)), Counter[tuple[bool, str]]()
            for name, weight in declared:
                if name not in ours and name not in self._called:
                    idle = (server := _server_of(name)) and server not in used
                    weights[(True, server) if idle else (False, name)] += weight
            for (is_server, name), weight in weights.items():
                part = weight * spent.requests / self._estimated[declared]
                (servers if is_server else tools)[name].add(spent.requests, part * spent.tokens, part * spent.dollars)
        return _dearest_first(servers), _dearest_first(tools)

    def as_json(self) -> Json:
        servers, tools = ([{"name": name, **spent.as_json()} for name, spent in each.items()] for each in self.unused())
        return {
            "system_and_tools": self.head.as_json(),
            "unused_servers": servers,
            "unused_tools": tools,
            "cache_breaks": [each._asdict() | {"dollars": round(each.dollars, 6)} for each in self.breaks],
        }


def _start_of(usage: Usage, tokens: int) -> Usage:
    """Return the usage of a prompt's first tokens. What is read comes first, then what is written."""
    read = min(tokens, usage.read)
    written = min(tokens - read, usage.written)
    hour = None if usage.written_hour is None else min(written, usage.written_hour)
    return Usage(tokens - read - written, read, written, hour)


def _cause(before: _Asked, now: _Asked) -> str:
    """Say what the client changed. Without a sign of that in the log, a miss may be the provider's, or ours."""
    if before.response.model != now.response.model:
        return "changed the model"
    if before.head.added_tools != now.head.added_tools or before.head.own_tokens != now.head.own_tokens:
        return ""
    if before.head.declared and before.head.declared != now.head.declared:
        return "changed its tools"
    if before.head.digest != now.head.digest or before.opening != now.opening:
        return "changed its system prompt" + (" or tools" if now.head.has_tools and not before.head.declared else "")
    return "rewrote earlier messages" if now.rewrites > before.rewrites and now.cuts == before.cuts else ""


def _server_of(tool: str) -> str:
    return found[1] if (found := _SERVER.match(tool)) else ""


def _dearest_first(spent: dict[str, Spent]) -> dict[str, Spent]:
    return dict(sorted(spent.items(), key=lambda pair: (-pair[1].dollars, -pair[1].tokens, pair[0])))
