"""Play one recorded conversation through the engine, and price each request with and without it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip import prices
from ctxsnip.conversation.simulation import Simulation
from ctxsnip.conversation.uncompacted import Uncompacted, for_lack_of_room
from ctxsnip.core.codec import Json, Payload
from ctxsnip.core.cost import Model, is_clients_own, seen_to_compact
from ctxsnip.core.facts import Head, Lifetime, Usage
from ctxsnip.core.options import Options
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.compactions import was_asked_for
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.dialects.titles import title_of
from ctxsnip.replay.misses import Misses
from ctxsnip.transcripts.detect import read_transcript
from ctxsnip.transcripts.model import SavedMessage, Stretch, Transcript
from ctxsnip.transcripts.opening import CLIENTS, calibrate, describe, saved_head, usage_of

# A recall is one more request, which reads the prompt again and brings this much back.
_RECALL_TOKENS, _RECALL_OUTPUT = 2000, 100
# A client that has gone on from a prompt this much over its usual limit has another window.
_LATE = 1.03
# A saved body has no times.
_SECONDS_APART = 10
# Claude Code gives these models a thinking budget, so a cut has to wait for the end of the turn.
_MANUAL_THINKING = re.compile(r"claude-(3|\w+-4(-[015])?(-\d{8})?$)")


@dataclass(frozen=True, slots=True)
class Assumed:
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
    # The part of the prompt tokens saved that is thinking.
    thinking_tokens_saved: int = 0
    cuts: int = 0
    compactions_avoided: int = 0
    # Those that cuts would have needed, and those that the client's compactions would. The costs above include them.
    recalls: int = 0
    plain_recalls: int = 0
    recall_cost: float = 0.0
    plain_recall_cost: float = 0.0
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
class _Recorded:
    sent: list[Json]
    reply: list[Json]
    at: float | None
    model: str
    usage: Usage | None
    # Estimated tokens of all the messages in the request, and of the reply.
    size: int
    reply_size: int
    thinks: bool
    calls: bool

    @property
    def prompt(self) -> int:
        return self.usage.prompt if self.usage else 0


def play(path: Path, assumed: Assumed) -> Played:
    transcript = read_transcript(path)
    player = _Player(transcript, assumed)
    player.play()
    return Played(
        path=str(path),
        format=transcript.format,
        project=re.split(r"[/\\]", transcript.cwd.rstrip("/\\"))[-1],
        prompt=player.prompt,
        model=assumed.model or transcript.model,
        subagent=transcript.subagent,
        problems=transcript.problems,
        figures=player.totals(),
    )


class _Player:
    def __init__(self, transcript: Transcript, assumed: Assumed) -> None:
        self._transcript, self._assumed = transcript, assumed
        self._dialect: Dialect = dialect_named(transcript.dialect)
        self._client, self._now = CLIENTS[transcript.format], 0.0
        self._lifetime: Lifetime | None = "5m" if transcript.format == "body" else None
        self._simulation = Simulation(self._dialect, assumed.options)
        self._misses, self._uncompacted = Misses(self._dialect), Uncompacted(self._dialect)
        self._head_tokens = 0
        self._stretches = [
            (requests, each) for each in transcript.stretches if (requests := list(self._requests(each)))
        ]
        # The recording shows the client's window: by the largest prompt that it went on from, and its compactions.
        self._passed = max((each.prompt for requests, _ in self._stretches for each in requests[:-1]), default=0)
        ends = ((before[-1], after[0]) for (before, _), (after, _) in pairwise(self._stretches))
        sizes = [last.prompt for last, first in ends if self._by_itself(last, first)]
        self._seen = max(self._passed, seen_to_compact(max(sizes))) if sizes else 0
        sent = (message for requests, _ in self._stretches for each in requests for message in each.sent)
        self.figures, self.prompt = Figures(), title_of(self._dialect, sent)

    def _requests(self, stretch: Stretch) -> Iterator[_Recorded]:
        waiting: list[SavedMessage] = []
        size, thinks = 0, False
        for sent, reply, response in stretch.requests():
            facts = [describe(self._transcript, self._dialect, message) for message in (*sent, *reply)]
            sizes = [each.tokens + each.thinking_tokens for each in facts]
            size, reply_size = size + sum(sizes), sum(sizes[len(sent) :])
            thinks = thinks or any(each.thinking for each in facts)
            usage = usage_of(self._dialect, response)
            if usage is None and self._transcript.format != "body":
                waiting += sent + reply  # never billed, or copied from a conversation that paid for it
                continue
            asked, said = ([message.payload for message in each] for each in (waiting + sent, reply))
            calls = any(each.calls for each in facts[len(sent) :])
            yield _Recorded(
                asked, said, response.at, response.model, usage, size - reply_size, reply_size, thinks, calls
            )
            waiting = []

    def play(self) -> None:
        """A compaction that cuts would have prevented is left out. The client alone then makes its own."""
        history: Sequence[Payload] = ()
        last = None
        for requests, stretch in self._stretches:
            if last and self._simulation.has_room() and self._lacked_room(last, requests[0]):
                self._uncompacted = Uncompacted(self._dialect, history, requests[0].sent)
            else:
                self._misses, self._uncompacted = Misses(self._dialect), Uncompacted(self._dialect)
            # What came after the last response went into the summary, and would else have been sent.
            unsent = takewhile(lambda message: not message.response, reversed(stretch.messages))
            history, last = [*self._play(requests), *[message.payload for message in unsent][::-1]], requests[-1]

    def _by_itself(self, last: _Recorded, first: _Recorded) -> bool:
        """Whether the client chose the compaction between these two requests."""
        in_turn = last.calls and not was_asked_for(self._dialect, first.sent)
        return is_clients_own(last.prompt, in_turn=in_turn)

    def _lacked_room(self, last: _Recorded, first: _Recorded) -> bool:
        return for_lack_of_room(last.prompt, self._recorded_model(last.model), by_itself=self._by_itself(last, first))

    def _play(self, requests: list[_Recorded]) -> Sequence[Payload]:
        """Return the history as it ends."""
        reported = [(each.size, each.usage.prompt) for each in requests if each.usage]
        # Another model counts tokens in its own way, so then the usage tells only the size of the system prompt.
        sizes = calibrate(reported if self._assumed.model in (None, self._transcript.model) else reported[:1])
        saved = saved_head(self._transcript, self._dialect).tokens
        # A compaction leaves the system prompt and the tools as they were, and so in the cache.
        self._head_tokens = self._head_tokens or max(sizes.head, saved)
        history: list[Json] = []
        for recorded in requests:
            self._now = max(self._now, recorded.at) if recorded.at else self._now + _SECONDS_APART
            history += recorded.sent
            if not self._simulation.has_room():  # the client would compact after all
                self._uncompacted = Uncompacted(self._dialect)
            messages = self._uncompacted.history(history)
            # Of a summary that is left out, nothing was said.
            left_out = recorded is requests[0] and messages is not history
            self._request(recorded, messages, [] if left_out else recorded.sent, sizes.scale)
            history += recorded.reply
        return self._uncompacted.history(history)

    def _model(self, name: str, seen: int = 0) -> Model:
        return prices.look_up(name, self._dialect.name, self._assumed.options, self._client, seen=seen)

    def _recorded_model(self, name: str) -> Model:
        """Return the model with the window that the recording shows the client to have had."""
        model = self._model(name, self._seen)
        if self._passed <= _LATE * model.compacts_at:
            return model
        name += "[1m]" if self._passed > model.window else ""
        return prices.look_up(name, self._dialect.name, self._assumed.options, seen=self._seen)

    def _head(self, recorded: _Recorded) -> tuple[Head, Model]:
        name, usage = self._assumed.model or recorded.model, recorded.usage
        model = self._model(name) if self._assumed.model else self._recorded_model(name)
        if usage and (usage.written or (usage.read and not self._lifetime)):
            self._lifetime = "1h" if 2 * (usage.written_hour or 0) > usage.written else "5m"
        lifetime = (self._assumed.lifetime or self._lifetime) if model.cache == "breakpoints" else None
        head = Head(
            model=name,
            digest="recorded",
            tokens=self._head_tokens,
            has_tools=True,
            # The recording does not show how the client would have set another model's thinking.
            manual_thinking=recorded.thinks and not self._assumed.model and bool(_MANUAL_THINKING.match(name)),
            # As Claude Code sets them: the system prompt twice, and the end.
            breakpoints=(lifetime, lifetime) if lifetime else (),
            tail_breakpoint=lifetime,
        )
        return head, model

    def _request(self, recorded: _Recorded, history: Sequence[Payload], new: list[Json], scale: float) -> None:
        figures, misses, simulation, (head, model) = self.figures, self._misses, self._simulation, self._head(recorded)
        said = [part for message in recorded.reply for part in self._dialect.parts(message)]
        output = recorded.usage.output if recorded.usage else round(recorded.reply_size * scale)
        before = simulation.tally
        played = simulation.play(head, model, history, recorded.reply, at=self._now, output=output, scale=scale)
        tally = simulation.tally
        if tally.dropped > before.dropped:
            misses.compact()
        misses.add(part for message in new for part in self._dialect.parts(message))
        if played:
            figures.recorded_cost += (
                model.cost(recorded.usage) if recorded.usage else tally.plain_cost - before.plain_cost
            )
            figures.hour_requests += head.tail_breakpoint == "1h"
            ours, theirs = misses.missed(said, played.sent)
            if ours:
                figures.recalls += 1
                figures.recall_cost += _recall(model, head, tally.prompt, cached=tally.cached)
            if theirs:
                figures.plain_recalls += 1
                figures.plain_recall_cost += _recall(model, head, tally.plain_prompt, cached=tally.cached)
        misses.add(said)

    def totals(self) -> Figures:
        """The cost with and without ctxsnip is counted as in a real conversation. Only the recalls are added."""
        tally = self._simulation.tally
        return replace(
            self.figures,
            requests=tally.requests,
            cost=tally.cost + self.figures.recall_cost,
            plain_cost=tally.plain_cost + self.figures.plain_recall_cost,
            thinking_tokens_saved=tally.thinking_saved,
            compactions_avoided=tally.avoided,
            saved_by_lifetime=tally.cuts_cost - tally.cost,
            prompt_tokens=tally.tokens,
            plain_prompt_tokens=tally.plain_tokens,
            cuts=self._simulation.cuts,
            unpriced=tally.unpriced,
        )


def _recall(model: Model, head: Head, prompt: int, *, cached: bool) -> float:
    again = model.cost(Usage(read=prompt) if cached else Usage(fresh=prompt))
    return again + model.cost(Usage(written=_RECALL_TOKENS, output=_RECALL_OUTPUT), head.tail_breakpoint)
