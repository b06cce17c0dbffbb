"""Which rounds and results are stale.

A piece of history is worth the names and lines that the view would lose with it. So a file that was read again, or
output that was repeated, is worth nothing, with no rule for either. What the model or the user wrote counts for more
than what a tool printed, and everything counts for less as it ages. Pieces are tried largest first, and one is stale
if its worth for each token is under a bar.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress

from ctxsnip.core.branch import Round, Step
from ctxsnip.core.facts import estimate_tokens
from ctxsnip.engine.policy import notices
from ctxsnip.engine.policy.actions import Action
from ctxsnip.engine.policy.reading import Output, Reader, Terms
from ctxsnip.engine.situation import Situation

# Worth, where a name that a tool has just printed is 1.
OWN = 8.0
FILE_LINE, OTHER_LINE = 0.15, 0.03
# Worth falls with the square root of 1 + age / AGEING. Ages are in rounds.
AGEING = 15
# The newest rounds stay: fewer once the user has spoken again.
YOUNG, YOUNG_AFTER_PROMPT = 10, 2
# A file touched this lately is being worked on, and what was fetched again this lately is wanted.
WORKING, FETCHED_AGAIN = 8, 20
# A subagent's report stays for this many typed messages.
REPORT_TURNS = 2
_SHORTEST_RESULT, _PLACEHOLDER = 150, 35
_LONGEST_QUOTED = 600
_GUIDES = re.compile(r"(?i)(?:skill|agents|claude|.*(?<![a-z])(?:plan|todo|spec)s?(?![a-z]).*)\.(?:md|txt)")


@dataclass(slots=True, eq=False)
class Text:
    """A call's arguments, a result, or the model's words."""

    terms: Terms
    tokens: int
    line_worth: float = OTHER_LINE
    # Its file is being worked on: it may go only if every line of it is elsewhere in view.
    in_use: bool = False
    gone: bool = False


@dataclass(slots=True, eq=False)
class Exchange:
    """A call and its result."""

    id: str
    action: Action
    step: Step
    output: Output
    arguments: Text
    result: Text
    kept: bool = False


@dataclass(slots=True, eq=False)
class Candidate:
    """A round, and what is to go of it."""

    round: Round
    age: int
    # The typed messages since.
    turns: int
    prose: Text
    said: str
    exchanges: list[Exchange]
    removable: bool
    whole: bool = False
    cleared: list[Exchange] = field(default_factory=list)
    freed: int = 0
    lost: set[int] = field(default_factory=set)

    def texts(self) -> list[Text]:
        return [self.prose, *(text for each in self.exchanges for text in (each.arguments, each.result))]

    def lines(self) -> list[notices.Line]:
        said = [notices.said_line(self.round.named_by, self.said)] if self.said else []
        return said + [notices.call_line(each.step, each.action, each.output.failed) for each in self.exchanges]

    def saving(self) -> int:
        """The tokens that removing it frees, beyond what clearing has."""
        note = sum(estimate_tokens(line.text) + 3 for line in self.lines())
        return sum(_PLACEHOLDER if text.gone else text.tokens for text in self.texts()) - note


class Survey:
    """The view as it stands, weighed. Use it for one choice."""

    def __init__(self, situation: Situation, reader: Reader, leaving: frozenset[str] = frozenset()) -> None:
        """`leaving` are messages that go in any case."""
        self._situation = situation
        shown = {piece.step for piece in situation.layout.pieces}
        steps = [step for step in situation.branch.steps if step in shown and step.uuid not in leaving]
        self._readings = reader.read(situation, steps)
        self._holders: Counter[int] = Counter()
        self._fading: dict[int, float] = {}
        self._mentions: set[str] = set()
        for step, reading in self._readings.items():
            self._mentions |= reading.mentions
            if step.facts.side != "assistant":
                self._holders.update([*reading.terms.names, *reading.terms.lines])
        self.candidates = list(self._rounds())[::-1]
        for candidate in self.candidates:
            fading = (1 + candidate.age / AGEING) ** -0.5
            held = [term for text in candidate.texts() if not text.gone for terms in text.terms for term in terms]
            self._holders.update(held)
            self._fading.update(dict.fromkeys(held, fading))
        reader.own.intersection_update(self._holders)
        self._own = reader.own
        self._protect()

    def _rounds(self) -> Iterator[Candidate]:
        """Yield the rounds in view, newest first."""
        branch, turns = self._situation.branch, 0
        ages = {each: len(branch.rounds) - place for place, each in enumerate(branch.rounds)}
        for step in reversed(self._readings):
            turns += step.facts.typed
            if step.rounds and step is step.rounds[0].steps[0]:
                yield self._candidate(step.rounds[0], ages[step.rounds[0]], turns)

    def _candidate(self, each: Round, age: int, turns: int) -> Candidate:
        readings = [(step, self._readings[step]) for step in each.steps if step in self._readings]
        replies = [(step, reading) for step, reading in readings if step.facts.side == "assistant"]
        calls = {
            key: (action, reading.arguments[key]) for _, reading in replies for key, action in reading.actions.items()
        }
        exchanges = []
        for step, reading in readings:
            cleared = self._situation.view.cleared.get(step.uuid, ())
            for result in step.facts.results if step.facts.side == "user" else ():
                if result.call_id in calls and (output := reading.outputs.get(result.call_id)):
                    action, arguments = calls[result.call_id]
                    worth = FILE_LINE if action.quotable or action.kind == "report" else OTHER_LINE
                    size = result.tokens - result.instruction_tokens
                    text = Text(output.terms, size, worth, gone=result.call_id in cleared)
                    exchanges.append(Exchange(result.call_id, action, step, output, Text(arguments, 0, worth), text))
        words = "\n".join(reading.prose for _, reading in replies if reading.prose)
        names = frozenset[int]().union(*(reading.terms.names for _, reading in replies))
        prose = Text(Terms(names), sum(step.facts.tokens for step, _ in replies))
        plain = len(exchanges) == len(calls) > 0 and not any(reading.opaque for _, reading in replies)
        removable = plain and len(words) <= _LONGEST_QUOTED and not each.instructs
        return Candidate(each, age, turns, prose, notices.findings(words) if removable else "", exchanges, removable)

    def _protect(self) -> None:
        """Mark what is never picked."""
        touched: dict[str, int] = {}
        lists: set[str] = set()
        later: set[int] = set()
        noticed = "\n".join(self._situation.view.notes.values())
        cleared = {each.action.target for c in self.candidates for each in c.exchanges if each.result.gone}
        for candidate in reversed(self.candidates):
            held = bool(self._situation.why_kept(candidate.round, "auto"))
            for each in candidate.exchanges:
                action, kind = each.action, each.action.kind
                for file in action.files:
                    touched.setdefault(file, candidate.age)
                each.arguments.in_use = each.result.in_use = any(touched[file] <= WORKING for file in action.files)
                guide = any(map(_GUIDES.fullmatch, action.files)) or "/plans/" in action.target
                pointed = kind != "edit" and not self._mentions.isdisjoint(action.files | action.references)
                fetched = candidate.age <= FETCHED_AGAIN and (kind == "look" or (kind == "shell" and action.quotable))
                again = fetched and (action.target in cleared or f" {action.tool} {action.target}" in noticed)
                each.kept = (
                    held
                    or again
                    or each.output.from_user
                    or kind == "lasting"
                    or (kind == "list" and action.tool not in lists)
                    or (kind == "report" and candidate.turns < REPORT_TURNS)
                    or (kind == "recall" and candidate.age <= FETCHED_AGAIN)
                    or ((guide or pointed) and (kind == "edit" or each.output.fingerprint not in later))
                )
                if kind == "list":
                    lists.add(action.tool)
                if not each.result.gone:
                    later.add(each.output.fingerprint)
                # Only its own result can say what an unknown tool did.
                candidate.removable &= not each.kept and kind != "other"

    def _worth(self, texts: list[Text]) -> tuple[float, set[int]]:
        """Return what the view would lose with these texts."""
        counts = Counter(term for text in texts for terms in text.terms for term in terms)
        lost = set(compress(counts, map(int.__ge__, counts.values(), map(self._holders.__getitem__, counts))))
        worth, unweighed, fading = 0.0, set(lost), self._fading.__getitem__
        for text in texts if lost else ():
            for terms, weight in zip(text.terms, (1.0, text.line_worth), strict=True):
                found = unweighed & terms
                unweighed -= found
                worth += weight * (sum(map(fading, found)) + (OWN - 1) * sum(map(fading, found & self._own)))
            if text.in_use and not lost.isdisjoint(text.terms.lines):
                worth += 1e9
        return worth, lost

    def _old(self) -> list[Candidate]:
        prompted = not self.candidates or self.candidates[-1].turns > 0
        return [each for each in self.candidates if each.age > (YOUNG_AFTER_PROMPT if prompted else YOUNG)]

    def stale(self, bar: float) -> list[Candidate]:
        """Return, oldest first, the rounds of which something is worth less than `bar` for a thousand tokens."""
        tries: list[tuple[int, Candidate, Exchange | None]] = []
        for candidate in self._old():
            tries += [(each.result.tokens, candidate, each) for each in candidate.exchanges if _clearable(each)]
            if candidate.removable:
                tries.append((candidate.saving(), candidate, None))
        for _, candidate, exchange in sorted(tries, key=lambda each: -each[0]):
            texts = [text for text in ([exchange.result] if exchange else candidate.texts()) if not text.gone]
            if not texts or (saving := _clearing_saves(exchange) if exchange else candidate.saving()) <= 0:
                continue
            worth, lost = self._worth(texts)
            if worth < bar * saving / 1000:
                for text in texts:
                    text.gone = True
                    self._holders.subtract([*text.terms.names, *text.terms.lines])
                candidate.freed += saving
                candidate.lost |= lost
                candidate.whole = exchange is None
                candidate.cleared += [exchange] if exchange else []
        return [each for each in self.candidates if each.freed]

    def repeated(self) -> list[Candidate]:
        """Return the rounds with a result that the same call has since returned again, word for word."""
        old, later = set(self._old()), set()
        for candidate in reversed(self.candidates):
            for each in (each for each in reversed(candidate.exchanges) if not each.result.gone):
                same = each.action, each.arguments.terms, each.output.fingerprint
                if same in later and candidate in old and _clearable(each):
                    candidate.cleared.append(each)
                    candidate.freed += each.result.tokens - _PLACEHOLDER
                later.add(same)
        return [each for each in self.candidates if each.freed]

    def least_needed(self) -> list[Candidate]:
        """Return the rounds with nothing protected in them, those worth least for their size first."""

        def density(candidate: Candidate) -> tuple[bool, float]:
            texts = [text for text in candidate.texts() if not text.gone]
            return candidate.age <= YOUNG, self._worth(texts)[0] / max(1, sum(text.tokens for text in texts))

        free = (c for c in self.candidates if c.age > 3 and c.exchanges and not any(e.kept for e in c.exchanges))
        return sorted(free, key=density)


def _clearable(each: Exchange) -> bool:
    return not (each.kept or each.result.gone) and each.result.tokens > _SHORTEST_RESULT


def _clearing_saves(each: Exchange) -> int:
    return each.result.tokens - _PLACEHOLDER - (notices.END_CHARACTERS if each.action.kind == "other" else 0)
