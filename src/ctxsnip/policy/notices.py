"""The words that stand where something was taken.

They claim nothing. They name each call, and quote what the model said and how each result ended. So a notice stands
inside a result, never on the user's side (engine/notes.py).
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ctxsnip.core.branch import Round
from ctxsnip.core.facts import OUTPUT, Part
from ctxsnip.core.ids import short_id
from ctxsnip.engine import edits
from ctxsnip.engine.lines import SAID, Line
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.actions import Action, action_of, short_path

REPEATED = "[Removed by ctxsnip: a later call returned exactly the same.]"
# In characters: the model's words that a notice quotes, a result that it quotes whole, and each part of a longer one.
LONGEST_SAID, SHORT_RESULT, _PART = 1500, 240, 100
# How much of each end of a result stays, where it is the only record of what an unknown tool did.
_END = 200
# Trouble is looked for in this many characters before the end, and totals in this many lines.
_MOST_SEARCHED, _NEAR_END = 100_000, 6
# A path of this length is not repeated in the result of its own edit.
_LONG_PATH = 12
_LOGS = (".log", ".out", ".output")
_STATUS = re.compile(r"<status>(failed|killed|stopped)</status>")
_SENTENCE_END = re.compile(r"[.!?。]\s")
# These only choose the lines to quote. Whether the call failed is for the model to read from them.
_EXIT = re.compile(r"(?:exit(?:ed with)?[ _]code|returncode)\W{1,3}[1-9]\d*", re.I)
_TROUBLE = re.compile(
    r"(?<![a-z_/.-])(?<!\b0 )(?<!no )(?:fail(?:ed|ures?|ing)?|errors?|fatal|panic|denied|rejected)\b(?!: 0|[_/.-]\w)"
    r"|[a-z]error: |[✗✖❌]"
)
_TOTALS = re.compile(r"\d+ (?:pass|fail|error|test|problem|issue)")
_TROUBLE_STEMS = ("fail", "error", "fatal", "panic", "denied", "rejected", "✗", "✖", "❌")
_ESCAPE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# What a client says of the model's context. Once the step is gone, it is no longer so.
_ABOUT_CONTEXT = re.compile(r"\([^()]{0,80}in your context[^()]{0,80}\)")
_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.S)


class Step(NamedTuple):
    """A call that has a result."""

    call: Part
    action: Action
    # The message that holds the result, and the result's parts.
    uuid: str
    result: list[Part]
    text: str
    failed: bool
    # What shows how it ended, as a quotation. It is empty for a long result that only showed something.
    ending: str

    @property
    def line(self) -> Line:
        action = self.action
        purpose = f"({action.purpose})" if action.purpose else ""
        words = [action.tool, purpose, action.target, self.ending and f"→ {self.ending}"]
        return Line(short_id(self.uuid), " ".join(filter(None, words)))

    @property
    def placeholder(self) -> str:
        """The text that stands for its result where the call stays."""
        ending = f". From it: {self.ending}" if self.ending else ""
        return f"[Result removed by ctxsnip; recall id {short_id(self.uuid)} to read it{ending}]"


def said_in(situation: Situation, each: Round) -> list[Part]:
    return [part for one in each.messages if one.facts.side == "assistant" for part in situation.parts(one)]


def steps_of(situation: Situation, each: Round, said: Iterable[Part]) -> list[Step]:
    calls, steps = {part.call_id: part for part in said if part.kind == "call"}, []
    for message in (one for one in each.messages if one.facts.side != "assistant" and one.facts.results):
        parts: dict[str, list[Part]] = {}
        for part in situation.parts(message):
            parts.setdefault(part.call_id, []).append(part)
        for result in (result for result in message.facts.results if result.call_id in calls):
            call, own = calls[result.call_id], parts.get(result.call_id, [])
            action = action_of(call, situation.options.tool_kinds)
            text = "\n".join(part.text for part in own if part.kind == "result")
            # A person's words stay whole, in the result itself.
            ending = "" if message.holds_answer else _ending(action, text, result.failed)
            steps.append(Step(call, action, message.uuid, own, text, result.failed, ending))
    return steps


def lines_of(each: Round, said: Iterable[Part], steps: Iterable[Step]) -> list[Line]:
    """Return what a notice says of a round."""
    words = " ".join(word for part in said if part.kind == "text" for word in part.text.split())
    if len(words) > LONGEST_SAID:  # a decision often comes last
        ends = [found.end() for found in _SENTENCE_END.finditer(words)]
        head, tail = LONGEST_SAID * 2 // 3, len(words) - LONGEST_SAID // 3
        head = max((end for end in ends if end <= head), default=head)
        words = f"{words[:head]}… {words[min((end for end in ends if end >= tail), default=tail) :]}"
    quoted = [Line(short_id(each.named_by.uuid), f'{SAID}"{words}"')] if words else []
    return quoted + [step.line for step in steps]


def out_of_date(path: str) -> str:
    name = " ".join(short_path(path, parts=2).split())
    return f"With this gone, {name} is not current in your context, unless you have read it since."


def for_output(uuid: str, text: str) -> str:
    """Return what stands for a report in a user message. It is on the user's side, so it can quote nothing."""
    status = _STATUS.search(text, 0, _MOST_SEARCHED)
    return edits.placeholder(uuid, OUTPUT) + (f" [Its status was: {status[1]}]" if status else "")


def _ending(action: Action, text: str, failed: bool) -> str:
    flag = "error " if failed else ""
    if action.kind == "edit":
        text = _ABOUT_CONTEXT.sub("", text)
        for path in (path for path in action.paths if len(path) >= _LONG_PATH):
            text = text.replace(path, "…")
    text = _REMINDER.sub("", text) if "<system-reminder>" in text else text
    text = (_ESCAPE.sub("", text) if "\x1b" in text else text).strip()
    if len(text) <= SHORT_RESULT:
        return flag + _quoted(text)
    # A client that has no flag for a failure says so at the start.
    status = _EXIT.search(text, 0, SHORT_RESULT)
    if action.looks and not (failed or status or any(path.endswith(_LOGS) for path in action.paths)):
        return ""
    if action.kind == "other":
        return flag + _quoted(text if len(text) <= 2 * _END else f"{text[:_END]} … {text[-_END:]}")
    # A report's heading says more than its opening words.
    start = text.find("\n#", 0, _MOST_SEARCHED // 100) + 1 if action.kind == "report" else 0
    first = text[start : start + _PART].partition("\n")[0]
    if action.kind not in ("shell", "report", "look"):  # an edit says at once how it went
        return flag + _quoted(f"{first} …")
    # The last lines are often another command's, such as the log after a commit, so the first line is quoted too.
    last = max(text.rfind("\n", 0, len(text) - _PART // 3) + 1, len(text) - _PART)
    middle = text[max(len(first), last - _MOST_SEARCHED) : last]
    # A run that passes may log errors too, so its totals are quoted beside them.
    totals = [line.strip()[:_PART] for line in middle.splitlines()[-_NEAR_END:] if _TOTALS.search(line)]
    parts = [first, status[0] if status and status.end() > len(first) else "", *_troubles(middle), *totals[-2:]]
    return flag + _quoted(" … ".join(dict.fromkeys(filter(None, [*parts, text[last:]]))))


def _troubles(text: str) -> list[str]:
    """Return the first and the last line that speak of trouble."""
    lowered = text.lower()
    if not any(stem in lowered for stem in _TROUBLE_STEMS):
        return []
    lines = [line for line in text.splitlines() if _speaks_of_trouble(line.lower())]
    return [_around_trouble(line.strip()) for line in lines[:1] + lines[1:][-1:]]


def _speaks_of_trouble(line: str) -> bool:
    return any(stem in line for stem in _TROUBLE_STEMS) and bool(_TROUBLE.search(line))


def _around_trouble(line: str) -> str:
    found = _TROUBLE.search(line.lower())
    start = max(0, min(found.start() - _PART // 3, len(line) - _PART)) if found else 0
    return line[start : start + _PART]


def _quoted(text: str) -> str:
    """On one line, so that nothing in it can pass for another line of the notice."""
    return '"' + " ".join(text.split()) + '"'
