"""Play one recorded conversation through the engine, and price each request with and without it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from ctxsnip import prices
from ctxsnip.core.codec import Json, dumps
from ctxsnip.core.cost import Cache, Model, Tally
from ctxsnip.core.entries import Boundary
from ctxsnip.core.facts import Head, Lifetime, Reply, Usage, estimate_tokens
from ctxsnip.core.options import Options
from ctxsnip.core.tools import TOOLS
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.reports.replay_misses import Misses
from ctxsnip.session import sending
from ctxsnip.session.conversation import Conversation, Setup
from ctxsnip.session.journal import Journal
from ctxsnip.session.shadow import Meter
from ctxsnip.session.turn import Request
from ctxsnip.store.memory import MemoryStore
from ctxsnip.transcripts.model import Message, Stretch, Transcript
from ctxsnip.transcripts.opening import describe, saved_head, usage_of
from ctxsnip.transcripts.reading import read_transcript
from ctxsnip.transcripts.sizes import calibrate

# A recall is one more request, which reads the prompt again and brings this much back.
_RECALL_TOKENS, _RECALL_OUTPUT = 2000, 100
# A saved body has no times.
_SECONDS_APART = 10
_OWN_TOOLS = tuple(f"mcp__ctxsnip__{tool['name']}" for tool in TOOLS)
_OWN_TOKENS = estimate_tokens(dumps(TOOLS).decode())
# Claude Code gives these models a thinking budget, so a cut has to wait for the end of the turn.
_MANUAL_THINKING = re.compile(r"claude-(3|\w+-4(-[015])?(-\d{8})?$)")


@dataclass(frozen=True, slots=True)
class Terms:
    options: Options
    # In place of what each transcript shows.
    model: str | None = None
    lifetime: Lifetime | None = None


class Figures(Struct, kw_only=True):
    """Dollars and prompt tokens. "Plain" is without ctxsnip, and "recorded" is the transcript's own usage."""

    requests: int = 0
    cost: float = 0.0
    plain_cost: float = 0.0
    recorded_cost: float = 0.0
    saved_by_lifetime: float = 0.0
    prompt_tokens: int = 0
    plain_prompt_tokens: int = 0
    cuts: int = 0
    recalls: int = 0
    # Requests priced by a guess, and those that had the one-hour cache already.
    unpriced: int = 0
    hour_requests: int = 0

    @property
    def saved_by_cuts(self) -> float:
        return self.plain_cost - self.cost - self.saved_by_lifetime


class Played(Struct, kw_only=True):
    path: str
    format: str
    project: str
    prompt: str
    model: str
    subagent: bool
    problems: list[str]
    figures: Figures


@dataclass(slots=True)
class _Exchange:
    sent: list[Json]
    reply: list[Json]
    at: float | None
    model: str
    usage: Usage | None
    # Estimated tokens of all the messages in the request, and of the reply.
    size: int
    reply_size: int
    thinks: bool


def play(path: Path, terms: Terms) -> Played:
    transcript = read_transcript(path)
    player = _Player(transcript, terms)
    for stretch in transcript.stretches:
        player.play(stretch)
    return Played(
        path=str(path),
        format=transcript.format,
        project=re.split(r"[/\\]", transcript.cwd.rstrip("/\\"))[-1],
        prompt=player.prompt,
        model=terms.model or transcript.model,
        subagent=transcript.subagent,
        problems=transcript.problems,
        figures=player.figures,
    )


class _Player:
    def __init__(self, transcript: Transcript, terms: Terms) -> None:
        self._transcript, self._terms = transcript, terms
        self._dialect: Dialect = dialect_named(transcript.dialect)
        self._now = 0.0
        self._lifetime: Lifetime | None = "5m" if transcript.format == "body" else None
        setup = Setup(options=terms.options, clock=lambda: self._now)
        self._conversation = Conversation(Journal.opened(MemoryStore(), "replay"), self._dialect, setup)
        self._meter, self._plain_cache = Meter(), Cache()
        # The model, the system prompt's size and the whole size of the last plain request.
        self._plain_before = ("", 0, 0)
        self._head_tokens = self._largest = 0
        self.figures, self.prompt = Figures(), ""

    def _exchanges(self, stretch: Stretch) -> Iterator[_Exchange]:
        waiting: list[Message] = []
        size, thinks = 0, False
        for sent, reply, response in stretch.turns():
            facts = [describe(self._transcript, self._dialect, message) for message in (*sent, *reply)]
            sizes = [each.tokens + each.thinking_tokens for each in facts]
            size, reply_size = size + sum(sizes), sum(sizes[len(sent) :])
            thinks = thinks or any(each.thinking for each in facts)
            usage = usage_of(self._dialect, response)
            if usage is None and self._transcript.format != "body":
                waiting += sent + reply  # never billed, or copied from a conversation that paid for it
                continue
            asked, said = ([message.payload for message in each] for each in (waiting + sent, reply))
            yield _Exchange(asked, said, response.at, response.model, usage, size - reply_size, reply_size, thinks)
            waiting = []

    def play(self, stretch: Stretch) -> None:
        exchanges = list(self._exchanges(stretch))
        reported = [(each.size, each.usage.prompt) for each in exchanges if each.usage]
        # Another model counts tokens in its own way, so then the usage tells only the size of the system prompt.
        sizes = calibrate(reported if self._terms.model in (None, self._transcript.model) else reported[:1])
        saved = saved_head(self._transcript, self._dialect).tokens
        # A compaction leaves the system prompt and the tools as they were, and so in the cache.
        self._head_tokens = self._head_tokens or max(sizes.head, saved)
        self._largest = max([self._largest, *(each.usage.prompt for each in exchanges if each.usage)])
        self._plain_before = (*self._plain_before[:2], self._plain_before[1])
        misses = Misses(self._dialect)
        history: list[Json] = []
        for exchange in exchanges:
            self._now = max(self._now, exchange.at) if exchange.at else self._now + _SECONDS_APART
            history += exchange.sent
            self._request(exchange, history, misses, sizes.scale)
            history += exchange.reply
        if exchanges and self._conversation.tree.responses:
            tally = Tally.of(self._conversation.tree.responses[-1].tally)
            self.figures.saved_by_lifetime = tally.cuts_cost - tally.cost
            self.figures.cuts = sum(isinstance(edit, Boundary) for edit in self._conversation.tree.edits.values())

    def _head(self, exchange: _Exchange) -> tuple[Head, Model]:
        name, usage = self._terms.model or exchange.model, exchange.usage
        model = prices.look_up(name, self._dialect.name, self._terms.options)
        if usage and (usage.written or (usage.read and not self._lifetime)):
            self._lifetime = "1h" if 2 * (usage.written_hour or 0) > usage.written else "5m"
        lifetime = (self._terms.lifetime or self._lifetime) if model.cache == "marks" else None
        head = Head(
            model=name,
            digest="recorded",
            tokens=self._head_tokens + _OWN_TOKENS,
            tools=_OWN_TOOLS,
            own_tokens=_OWN_TOKENS,
            has_tools=True,
            long_window=self._largest > model.window,
            manual_thinking=exchange.thinks and bool(_MANUAL_THINKING.match(name)),
            # As Claude Code marks them: the system prompt twice, and the end.
            marks=(lifetime, lifetime) if lifetime else (),
            tail_mark=lifetime,
        )
        return head, model

    def _request(self, exchange: _Exchange, history: list[Json], misses: Misses, scale: float) -> None:
        conversation, figures = self._conversation, self.figures
        head, model = self._head(exchange)
        asked = [part for message in exchange.sent for part in self._dialect.parts(message)]
        said = [part for message in exchange.reply for part in self._dialect.parts(message)]
        self.prompt = self.prompt or next(_prompts(self._dialect, exchange.sent), "")
        misses.add(asked)
        turn = sending.begin(conversation, Request(head, {}, history))
        if turn is not None:
            pieces = conversation.history.layout.pieces
            output = exchange.usage.output if exchange.usage else round(exchange.reply_size * scale)
            usage = self._meter.usage(turn, pieces, output=output, scale=scale)
            plain = self._plain(exchange, head, model, scale, output)
            figures.requests += 1
            figures.cost += model.cost(usage)
            figures.plain_cost += model.cost(plain)
            figures.recorded_cost += model.cost(exchange.usage or plain)
            figures.prompt_tokens += usage.prompt
            figures.plain_prompt_tokens += plain.prompt
            figures.unpriced += not model.known
            figures.hour_requests += head.tail_mark == "1h"
            if turn.view and misses.is_miss(said, pieces):
                figures.recalls += 1
                again = Usage(read=usage.prompt) if usage.read + usage.written else Usage(fresh=usage.prompt)
                figures.cost += model.cost(again)
                figures.cost += model.cost(Usage(written=_RECALL_TOKENS, output=_RECALL_OUTPUT), head.tail_mark)
            sending.finish(conversation, turn, Reply(exchange.reply, usage))
        misses.add(said)

    def _plain(self, exchange: _Exchange, head: Head, model: Model, scale: float, output: int) -> Usage:
        """What the same cache makes of the request as the client sent it, which only ever grows at its end."""
        fixed, size = self._head_tokens, self._head_tokens + exchange.size
        shared = self._plain_before[2] if self._plain_before[:2] == (head.model, fixed) else 0
        self._plain_before = head.model, fixed, size
        marks = dict.fromkeys((fixed, size), head.tail_mark) if head.tail_mark else {}
        used = self._plain_cache.use(model, size, shared, marks, self._now)
        fresh, read, written, hour = (
            round(n * scale) for n in (used.fresh, used.read, used.written, used.written_hour or 0)
        )
        return Usage(fresh, read, written, hour, output)


def _prompts(dialect: Dialect, messages: list[Json]) -> Iterator[str]:
    """Yield what was typed, less the markup of slash commands and the like."""
    for message in messages:
        for part in dialect.parts(message) if (facts := dialect.describe(message)).typed and not facts.summary else ():
            if part.kind == "text" and not part.text.lstrip().startswith(("<local-command", "<ide_")):
                yield " ".join(re.sub(r"</?[\w-]+>", " ", part.text[:1000]).split())[:200]
