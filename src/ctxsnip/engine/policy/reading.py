"""Rounds and prompts as the policy sees them. Each is read once, when a cut is first considered."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from ctxsnip.core.branch import Round, Step
from ctxsnip.core.facts import Part, estimate_tokens
from ctxsnip.engine.policy import notices
from ctxsnip.engine.policy.actions import Action, action_of, strings
from ctxsnip.engine.policy.terms import Terms, mentions_in, terms_in
from ctxsnip.engine.situation import Situation

_FAILED = re.compile(
    r"\W*(?:error|traceback|failed|fatal)\b|.{0,200}?(?:exit(?:ed with)?[ _]code|returncode)\W{1,3}[1-9]", re.I | re.S
)
_DELETED = re.compile(r"^-.*", re.M)
_FROM_USER = re.compile(r"\W*(?:the )?user(?:'s)? (?:has answered|doesn't |did|answer|rejected|said|declined)", re.I)
# A model's words up to this length move into the notice. Longer ones keep their round.
_LONGEST_QUOTED = 600
# An unknown tool's call up to this size stays: with the ends of its result, it is the best record of what was done.
_LARGEST_RECORD = 450
# What lies further back than any window reaches is worth nothing, so its terms are not read.
_HORIZON = 1_000_000
_MOST_LOST = 50_000


@dataclass(frozen=True, slots=True, eq=False)
class Text:
    """A call's arguments, a result, or the model's words. No two texts of a round share a term."""

    terms: Terms
    tokens: int = 0
    # A later call may have to quote its lines.
    quotable: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Exchange:
    """A call and its result."""

    id: str
    action: Action
    # The message that holds the result.
    uuid: str
    arguments: Text
    result: Text
    # The same for equal results.
    fingerprint: int
    failed: bool
    from_user: bool


class Work(NamedTuple):
    """A round."""

    # Its tokens are those of the whole response.
    prose: Text
    exchanges: list[Exchange]
    texts: list[Text]
    # The lines of its notice, and their size. There are none if it cannot go whole.
    lines: list[notices.Line]
    notice_tokens: int
    # The names that its notice repeats, and the lines that its edits replaced. Neither can be missed.
    lasting: frozenset[int]
    replaced: frozenset[int]


class Prompt(NamedTuple):
    """What a user or a client said."""

    terms: Terms
    mentions: frozenset[str]


def _read_prompt(situation: Situation, step: Step) -> Prompt:
    parts = [part for part in situation.parts(step) if part.kind in ("text", "instructions")]
    typed = [part.text for part in parts if part.kind == "text" and step.facts.typed and not step.facts.summary]
    return Prompt(terms_in("\n".join(part.text for part in parts)), frozenset[str]().union(*map(mentions_in, typed)))


def _read_round(situation: Situation, each: Round, terms_of: Callable[[str], Terms]) -> Work:
    seen: set[int] = set()

    def new_terms(text: str) -> Terms:
        terms = terms_of(text).without(seen)
        seen.update(*terms)
        return terms

    replies = [step for step in each.steps if step.facts.side == "assistant"]
    said = [part for step in replies for part in situation.parts(step)]
    words = "\n".join(part.text for part in said if part.kind == "text")
    asked = [(part, action_of(part)) for part in said if part.kind == "call"]
    # These stay in view whatever happens: in the round, or in its notice.
    findings = notices.findings(words) if len(words) <= _LONGEST_QUOTED else words
    lasting = new_terms("\n".join([findings, *(action.target for _, action in asked)]))
    prose = Text(Terms(new_terms(words).names), sum(step.facts.tokens for step in replies))
    calls = {part.call_id: (part, action, new_terms(_written(part))) for part, action in asked}
    replaced = new_terms("\n".join(_replaced(part) for part, action in asked if action.kind == "edit"))
    removable = len(words) <= _LONGEST_QUOTED and all(part.kind in ("text", "thinking", "call") for part in said)

    exchanges = []
    for step in (step for step in each.steps if step.facts.side == "user"):
        parts: dict[str, list[Part]] = {}
        for part in situation.parts(step):
            parts.setdefault(part.call_id, []).append(part)
        for result in (result for result in step.facts.results if result.call_id in calls):
            call, action, terms = calls[result.call_id]
            own = parts.get(result.call_id, [])
            text = "\n".join(part.text for part in own if part.kind == "result")
            quotable = bool(action.files) or action.kind == "report" or "\n@@ -" in text
            exchanges.append(
                Exchange(
                    id=result.call_id,
                    action=action,
                    uuid=step.uuid,
                    arguments=Text(terms, 0, quotable),
                    result=Text(new_terms(text), result.tokens - result.instruction_tokens, quotable),
                    fingerprint=hash((call.text, *(part.text for part in own))),
                    failed=result.failed or (action.kind != "look" and bool(_FAILED.match(text[:300]))),
                    from_user=bool(_FROM_USER.match(text[:60])),
                )
            )
            removable &= action.kind != "other" or len(call.text) > _LARGEST_RECORD
    lines = []
    if removable and len(exchanges) == len(calls) > 0 and not each.instructs:
        lines = notices.said_lines(each.named_by.uuid, findings)
        lines += [notices.call_line(done.uuid, done.action, done.failed) for done in exchanges]
    texts = [prose, *(text for done in exchanges for text in (done.arguments, done.result))]
    size = sum(estimate_tokens(line.text) + 3 for line in lines)
    return Work(prose, exchanges, texts, lines, size, lasting.names, replaced.lines)


def _written(call: Part) -> str:
    if call.arguments is None:
        return _DELETED.sub("", call.text.replace("\\n", "\n"))
    return "\n".join(strings([value for key, value in call.arguments.items() if not key.startswith("old")]))


def _replaced(edit: Part) -> str:
    if edit.arguments is None:
        return "\n".join(_DELETED.findall(edit.text.replace("\\n", "\n")))
    return "\n".join(strings([value for key, value in edit.arguments.items() if key.startswith("old")]))


class Reader:
    """Keeps the readings of what is in view, and notices when the model reaches for something that was cut."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, ...], Work | Prompt] = {}
        self._notices: dict[str, Terms] = {}
        self._lost: set[int] = set()
        # What the model or the user has written.
        self.own: set[int] = set()
        self.regrets = 0

    def read(self, situation: Situation, leaving: frozenset[str]) -> Iterator[tuple[Step, Work | Prompt]]:
        """Yield what is in view and not leaving, in order: a round at its first step. All else is forgotten."""
        known, self._known = self._known, {}
        far = situation.layout.end.tokens - _HORIZON
        for piece in situation.layout.pieces:
            if (step := piece.step) is None or step.uuid in leaving:
                continue
            key: tuple[str, ...]
            if step.facts.side == "assistant" and step is step.rounds[0].steps[0]:
                key = (step.uuid, *(other.uuid + other.facts.digest for other in step.rounds[0].steps))
                reading = known.get(key) or self._noted(situation, step.rounds[0], piece.offset < far)
            elif step.facts.side != "assistant" and (step.facts.typed or not step.rounds):
                key = (step.uuid, step.facts.digest)
                if (reading := known.get(key)) is None:  # type: ignore[assignment]
                    reading = _read_prompt(situation, step)
                    self.own.update(*reading.terms)
                    self._lost.difference_update(*reading.terms)
            else:
                continue
            self._known[key] = reading
            yield step, reading

    def _noted(self, situation: Situation, each: Round, far: bool) -> Work:
        work = _read_round(situation, each, (lambda _: Terms()) if far else terms_in)
        written = [terms for done in work.exchanges for terms in done.arguments.terms]
        self.own.update(work.prose.terms.names, work.lasting, *written)
        if self._lost:
            recalls = any(done.action.kind == "recall" for done in work.exchanges)
            self.regrets += recalls or not all(map(self._lost.isdisjoint, written))
            self._lost.difference_update(*(terms for text in work.texts for terms in text.terms))
        return work

    def noticed(self, situation: Situation) -> Iterator[int]:
        """Yield the names in the notices that stand in the view."""
        known = self._notices
        self._notices = {text: known.get(text) or terms_in(text) for text in situation.view.notes.values()}
        return chain.from_iterable(terms.names for terms in self._notices.values())

    def lose(self, terms: set[int]) -> None:
        self._lost = terms | self._lost if len(self._lost) < _MOST_LOST else terms

    def take_regrets(self) -> int:
        regrets, self.regrets = self.regrets, 0
        return regrets
