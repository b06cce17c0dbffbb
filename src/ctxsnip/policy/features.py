"""Rounds and prompts as the policy sees them. Each is read once, when a cut is first considered."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.branch import Message, Round
from ctxsnip.core.codec import strings
from ctxsnip.core.facts import OUTPUT, Part, estimate_tokens
from ctxsnip.engine.ladder import followers
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import notices
from ctxsnip.policy.actions import Action, action_of, files_in

_WORD_BYTES = bytes(byte if bytes([byte]).isalnum() or byte == ord("_") else ord(" ") for byte in range(256))
# Unlike an ordinary word, a name is in snake_case or camelCase, or has digits.
_NAME = re.compile(rb"(?=.{6}).*?(?:[_0-9]|[a-z][A-Z])")
# Line numbers and diff signs are no part of a line.
_MARGIN = "0123456789 \t\r+-:|→".encode()
_SHORTEST_LINE = 24
# Of a huge text, this much of each end is read.
_MOST_READ = 100_000

_MOST_POINTED, _OWN_WORDS = 12, 400
_ATTACHED = re.compile(r"(?<!\S)@\S{1,300}")
_PUNCTUATION = "\"'`()<>[],.;:!?"
_FAILED = re.compile(
    r"\W*(?:error|traceback|failed|fatal)\b|.{0,200}?(?:exit(?:ed with)?[ _]code|returncode)\W{1,3}[1-9]", re.I | re.S
)
_DELETED = re.compile(r"^-.*", re.M)
# A model's words up to this length move into the notice. Longer ones keep their round.
_LONGEST_QUOTED = 600
# An unknown tool's call up to this size stays: with the ends of its result, it is the best record of what was done.
_LARGEST_RECORD = 450
# What lies further back than any window reaches is worth nothing, so its terms are not read.
_HORIZON = 1_000_000
_MOST_LOST = 50_000
# What its id adds to a row of a notice.
_ROW_TOKENS = 3


class Terms(NamedTuple):
    """What a text holds that a model could not guess: its names, and its longer lines, as hashes."""

    names: frozenset[int] = frozenset()
    lines: frozenset[int] = frozenset()

    def without(self, others: set[int]) -> "Terms":
        return Terms(self.names - others, self.lines - others)


def terms_in(text: str) -> Terms:
    data = _ends(text).encode(errors="replace")
    names = filter(_NAME.match, set(data.translate(_WORD_BYTES).split()))
    lines = [line for line in map(bytes.strip, data.split(b"\n"), repeat(_MARGIN)) if len(line) >= _SHORTEST_LINE]
    # Hashing a line inside a tuple keeps one that is a single name apart from that name.
    return Terms(frozenset(map(hash, names)), frozenset(map(hash, zip(lines))))


def mentions_in(typed: str) -> frozenset[str]:
    """Return the files that a user points to, and the words by which they may point to anything else."""
    typed = _ends(typed)
    files = files_in(typed)
    if len(files) > _MOST_POINTED:
        # Something was pasted, such as a trace. The user's own words are around it, or after an @.
        files = files_in(" ".join([typed[:_OWN_WORDS], typed[-_OWN_WORDS:], *_ATTACHED.findall(typed)]))
    return files | {word.strip(_PUNCTUATION) for word in typed.split()}


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _MOST_READ else f"{text[:_MOST_READ]}\n{text[-_MOST_READ:]}"


@dataclass(frozen=True, slots=True, eq=False)
class Text:
    """A call's arguments, a result, or the model's words. No two texts of a round share a term."""

    terms: Terms
    tokens: int = 0
    # A later call may have to quote its lines.
    quotable: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class ToolUse:
    """A call and its result, or the output that came as a user message."""

    id: str
    action: Action
    # The message that holds the result.
    uuid: str
    arguments: Text
    result: Text
    # The same for equal results.
    fingerprint: int
    failed: bool


class Work(NamedTuple):
    """A round."""

    # Its tokens are those of the whole response.
    prose: Text
    uses: list[ToolUse]
    texts: list[Text]
    # The rows of its notice, and their size. There are none if it cannot go whole.
    rows: list[notices.NoticeRow]
    notice_tokens: int
    # The names that its notice repeats, and the lines that its edits replaced. Neither can be missed.
    lasting: frozenset[int]
    replaced: frozenset[int]


class Prompt(NamedTuple):
    """What a user or a client said."""

    terms: Terms
    mentions: frozenset[str]


def _read_prompt(situation: Situation, message: Message) -> Prompt:
    parts = [part for part in situation.parts(message) if part.kind in ("text", "instructions")]
    typed = [part.text for part in parts if part.kind == "text" and message.facts.typed and not message.facts.summary]
    return Prompt(terms_in("\n".join(part.text for part in parts)), frozenset[str]().union(*map(mentions_in, typed)))


def _read_round(situation: Situation, each: Round, terms_of: Callable[[str], Terms]) -> Work:
    seen: set[int] = set()

    def new_terms(text: str) -> Terms:
        terms = terms_of(text).without(seen)
        seen.update(*terms)
        return terms

    replies = [message for message in each.messages if message.facts.side == "assistant"]
    said = [part for message in replies for part in situation.parts(message)]
    words = "\n".join(part.text for part in said if part.kind == "text")
    asked = [(part, action_of(part)) for part in said if part.kind == "call"]
    # These stay in view whatever happens: in the round, or in its notice.
    findings = notices.findings(words) if len(words) <= _LONGEST_QUOTED else words
    lasting = new_terms("\n".join([findings, *(action.target for _, action in asked)]))
    prose = Text(Terms(new_terms(words).names), sum(message.facts.tokens for message in replies))
    calls = {part.call_id: (part, action, new_terms(_written(part))) for part, action in asked}
    replaced = new_terms("\n".join(_replaced(part) for part, action in asked if action.kind == "edit"))
    removable = len(words) <= _LONGEST_QUOTED and all(part.kind in ("text", "thinking", "call") for part in said)

    uses, outputs = [], []
    for message in (
        message for message in (*each.messages, *followers(situation, each)) if message.facts.side != "assistant"
    ):
        clearable = message.clearable()
        parts: dict[str, list[Part]] = {}
        for part in situation.parts(message):
            parts.setdefault(part.call_id, []).append(part)
        for result in (result for result in message.facts.results if result.call_id in calls):
            call, action, terms = calls[result.call_id]
            own = parts.get(result.call_id, [])
            text = "\n".join(part.text for part in own if part.kind == "result")
            quotable = bool(action.files) or action.kind == "report" or "\n@@ -" in text
            uses.append(
                ToolUse(
                    id=result.call_id,
                    action=action,
                    uuid=message.uuid,
                    arguments=Text(terms, 0, quotable),
                    result=Text(new_terms(text), clearable.get(result.call_id, 0), quotable),
                    fingerprint=hash((call.text, *(part.text for part in own))),
                    failed=result.failed or (action.kind != "look" and bool(_FAILED.match(text[:300]))),
                )
            )
            removable &= result.takes_text and (action.kind != "other" or len(call.text) > _LARGEST_RECORD)
        if own := parts.get(OUTPUT, []):
            output = Text(
                new_terms("\n".join(part.text for part in own if part.kind == "result")), clearable[OUTPUT], True
            )
            action, fingerprint = _source_of(own, [action for _, action in asked]), hash(tuple(p.text for p in own))
            outputs.append(ToolUse(OUTPUT, action, message.uuid, Text(Terms()), output, fingerprint, failed=False))
    rows = []
    if removable and len(uses) == len(calls) > 0 and not each.stays:
        rows = notices.said_rows(each.named_by.uuid, findings)
        rows += [notices.call_row(done.uuid, done.action, done.failed) for done in uses]
    uses += outputs
    texts = [prose, *(text for done in uses for text in (done.arguments, done.result))]
    size = sum(estimate_tokens(row.text) + _ROW_TOKENS for row in rows)
    return Work(prose, uses, texts, rows, size, lasting.names, replaced.lines)


def _source_of(output: list[Part], calls: list[Action]) -> Action:
    """Media are what the round's calls fetched. Text is a report, from a subagent or a command."""
    if calls and any(part.kind != "result" for part in output):
        files, references = zip(*((call.files, call.references) for call in calls), strict=True)
        return calls[0]._replace(files=frozenset().union(*files), references=frozenset().union(*references))
    return Action("", "report", "", frozenset(), frozenset(), patches=False)


def _written(call: Part) -> str:
    if call.arguments is None:
        return _DELETED.sub("", call.text.replace("\\n", "\n"))
    return "\n".join(strings([value for key, value in call.arguments.items() if not key.startswith("old")]))


def _replaced(edit: Part) -> str:
    if edit.arguments is None:
        return "\n".join(_DELETED.findall(edit.text.replace("\\n", "\n")))
    return "\n".join(strings([value for key, value in edit.arguments.items() if key.startswith("old")]))


class Reading(Struct, frozen=True, kw_only=True):
    """What is in view, as it was last read."""

    # In order, under keys that change with the content. A round stands at its first message.
    known: Mapping[tuple[str, ...], tuple[Message, Work | Prompt]] = {}
    notices: Mapping[str, Terms] = {}
    # Terms that the model or the user has written, and those that cuts have taken out of view.
    own: frozenset[int] = frozenset()
    lost: frozenset[int] = frozenset()

    def losing(self, terms: Iterable[set[int]]) -> "Reading":
        earlier = self.lost if len(self.lost) < _MOST_LOST else frozenset()
        return replace(self, lost=earlier.union(*terms))


def read(situation: Situation, before: Reading, leaving: frozenset[str]) -> tuple[Reading, int]:
    """Read what is in view and not leaving. Also count the new rounds that reach for something that was cut."""
    known: dict[tuple[str, ...], tuple[Message, Work | Prompt]] = {}
    own, lost, regrets = set[int](), set(before.lost), 0
    far = situation.layout.end.tokens - _HORIZON
    for piece in situation.layout.pieces:
        if (message := piece.message) is None or message.uuid in leaving:
            continue
        if message.facts.side != "assistant" and (message.facts.typed or not message.rounds):
            key: tuple[str, ...] = (message.uuid, message.facts.digest)
        elif message.facts.side == "assistant" and message is message.rounds[0].messages[0]:
            others = (*message.rounds[0].messages, *followers(situation, message.rounds[0]))
            key = (message.uuid, *(other.uuid + other.facts.digest for other in others))
        else:
            continue
        if key in before.known:
            known[key] = message, before.known[key][1]
        elif message.facts.side != "assistant":
            known[key] = message, (prompt := _read_prompt(situation, message))
            own.update(*prompt.terms)
            lost.difference_update(*prompt.terms)
        else:
            work = _read_round(situation, message.rounds[0], (lambda _: Terms()) if piece.offset < far else terms_in)
            known[key] = message, work
            written = [terms for done in work.uses for terms in done.arguments.terms]
            own.update(work.prose.terms.names, work.lasting, *written)
            if lost:
                if any(done.action.kind == "recall" for done in work.uses) or not all(map(lost.isdisjoint, written)):
                    regrets += 1
                lost.difference_update(*(terms for text in work.texts for terms in text.terms))
    standing = {text: before.notices.get(text) or terms_in(text) for text in situation.view.notes.values()}
    return Reading(known=known, notices=standing, own=before.own | own, lost=frozenset(lost)), regrets
