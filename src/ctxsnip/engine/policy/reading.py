"""What each message holds that a model might need again. A message is read once, when a cut is first considered."""

import re
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from ctxsnip.core.branch import Step
from ctxsnip.core.facts import Part
from ctxsnip.engine.policy.actions import Action, action_of, files_in, strings
from ctxsnip.engine.situation import Situation

_WORD_BYTES = bytes(byte if (chr(byte).isalnum() and byte < 128) or byte == 95 else 32 for byte in range(256))
# Unlike an ordinary word, a name cannot be guessed: snake_case, camelCase, or with digits.
_NAME = re.compile(rb"(?=.{6}).*?(?:[_0-9]|[a-z][A-Z])")
# Line numbers and diff signs are no part of a line.
_MARGIN = "0123456789 \t\r+-:|→".encode()
_SHORTEST_LINE = 24
# Of a huge text, this much of each end is read.
_MOST_READ = 200_000
_FAILED = re.compile(
    r"""\W*(?:error|traceback|failed|fatal)\b|.{0,200}?(?:exit(?:ed with)?[ _]code|returncode)\W{1,3}[1-9]""",
    re.I | re.S,
)
_FROM_USER = re.compile(r"\W*(?:the )?user(?:'s)? (?:has |doesn't |did|answer|rejected|said|approved|declined)", re.I)
_MOST_POINTED, _OWN_WORDS = 12, 400
_ATTACHED = re.compile(r"(?<!\S)@\S{1,300}")
_CLIENT_NEWS = re.compile(r"\s*<(?:task-notification|subagent_notification|local-command-std|bash-std)")
_PUNCTUATION = "\"'`()<>[],.;:!?"


class Terms(NamedTuple):
    """Hashes of the names and of the longer lines in a text."""

    names: frozenset[int] = frozenset()
    lines: frozenset[int] = frozenset()


class Output(NamedTuple):
    terms: Terms
    # The same for equal texts.
    fingerprint: int
    failed: bool
    from_user: bool


@dataclass(slots=True)
class Reading:
    # Of what the user or the model said in words.
    terms: Terms = field(default_factory=Terms)
    prose: str = ""
    # The files and references in typed text.
    mentions: frozenset[str] = frozenset()
    # By call id.
    actions: dict[str, Action] = field(default_factory=dict)
    arguments: dict[str, Terms] = field(default_factory=dict)
    outputs: dict[str, Output] = field(default_factory=dict)
    # It holds more than words and calls: a search that the provider ran, say.
    opaque: bool = False


def terms_in(text: str) -> Terms:
    data = _ends(text).encode(errors="replace")
    names = filter(_NAME.match, set(data.translate(_WORD_BYTES).split()))
    lines = [line for line in map(bytes.strip, data.split(b"\n"), repeat(_MARGIN)) if len(line) >= _SHORTEST_LINE]
    # A line that is one name must not count as that name.
    return Terms(frozenset(map(hash, names)), frozenset(map(hash, zip(lines))))


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _MOST_READ else f"{text[:_MOST_READ]}\n{text[-_MOST_READ:]}"


def read(situation: Situation, step: Step) -> Reading:
    reading = Reading()
    said: list[str] = []
    typed: list[str] = []
    results: dict[str, list[Part]] = {}
    for part in situation.parts(step):
        if part.kind == "call":
            reading.actions[part.call_id] = action_of(part)
            text = part.text.replace("\\n", "\n") if part.arguments is None else "\n".join(strings(part.arguments))
            reading.arguments[part.call_id] = terms_in(text)
        elif part.call_id:
            results.setdefault(part.call_id, []).append(part)
        elif part.kind in ("text", "instructions"):
            said.append(part.text)
            typed += [part.text] * (part.kind == "text")
        elif part.kind != "thinking":
            reading.opaque = True
    for call_id, parts in results.items():
        text = "\n".join(part.text for part in parts if part.kind == "result")
        failed = any(part.failed for part in parts) or bool(_FAILED.match(text[:300]))
        fingerprint = hash(tuple(part.text for part in parts))
        reading.outputs[call_id] = Output(terms_in(text), fingerprint, failed, bool(_FROM_USER.match(text[:60])))
    if words := "\n".join(said):
        reading.terms = terms_in(words)
        if step.facts.side == "assistant":
            reading.prose = words
        elif step.facts.typed and not step.facts.summary:
            reading.mentions = frozenset[str]().union(*map(_mentions, typed))
    return reading


def _mentions(text: str) -> frozenset[str]:
    if _CLIENT_NEWS.match(text):
        return frozenset()
    text = _ends(text)
    files = files_in(text)
    if len(files) > _MOST_POINTED:
        # Something was pasted, such as a trace or a plan. The user's own words are around it, or after an @.
        files = files_in(f"{text[:_OWN_WORDS]} {text[-_OWN_WORDS:]} {' '.join(_ATTACHED.findall(text))}")
    return files | {word.strip(_PUNCTUATION) for word in text.split()}


class Reader:
    """Keeps the readings of the messages in view, and notices when the model reaches for a name that we took."""

    _MOST_LOST = 50_000

    def __init__(self) -> None:
        self._readings: dict[tuple[str, str], Reading] = {}
        self._lost: set[int] = set()
        # What the model or the user has written, as long as something in view still holds it.
        self.own: set[int] = set()
        self.regrets = 0

    def read(self, situation: Situation, steps: list[Step]) -> dict[Step, Reading]:
        """Return the readings of these messages, and forget all others."""
        known, self._readings = self._readings, {}
        readings = {}
        for step in steps:
            key = step.uuid, step.facts.digest
            readings[step] = self._readings[key] = known.get(key) or self._first_reading(situation, step)
        return readings

    def _first_reading(self, situation: Situation, step: Step) -> Reading:
        reading = read(situation, step)
        written = [reading.terms, *reading.arguments.values()]
        recalls = any(action.kind == "recall" for action in reading.actions.values())
        missed = any(not self._lost.isdisjoint(each) for terms in written[1:] for each in terms)
        self.regrets += missed or (recalls and bool(self._lost))
        for names, lines in written:
            self.own.update(names, lines)
        for names, lines in (*written, *(output.terms for output in reading.outputs.values())) if self._lost else ():
            self._lost.difference_update(names, lines)
        return reading

    def lose(self, terms: set[int]) -> None:
        self._lost = terms | self._lost if len(self._lost) < self._MOST_LOST else terms

    def take_regrets(self) -> int:
        regrets, self.regrets = self.regrets, 0
        return regrets
