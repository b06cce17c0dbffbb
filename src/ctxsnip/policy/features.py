"""Rounds and prompts as the policy sees them. Each is read once, when a cut is first considered."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.branch import Message, Round
from ctxsnip.core.codec import as_value, strings
from ctxsnip.core.facts import CHANGED_LINES, OUTPUT, ChangedLines, Part, estimate_tokens
from ctxsnip.core.options import ToolKind
from ctxsnip.engine.edits import placeholder
from ctxsnip.engine.ladder import followers
from ctxsnip.engine.lines import Line
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import notices
from ctxsnip.policy.actions import Action, last_part
from ctxsnip.policy.terms import Terms, mentions_in, terms_in, topic_of

_DELETED = re.compile(r"^-.*", re.M)
# An unknown tool's call up to this size stays: with the ends of its result, it is the best record of what was done.
_LARGEST_RECORD = 450
# What lies further back than any window reaches is worth nothing, so its terms are not read.
_HORIZON = 1_000_000
_MOST_LOST = 50_000


@dataclass(frozen=True, slots=True, eq=False)
class Text:
    """A call's arguments, or a result. No two texts of a round share a term."""

    terms: Terms
    tokens: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class ToolUse:
    """A call and its result, the output that came as a user message, or the lines in notes of changed files."""

    id: str
    action: Action
    # The message that holds the result.
    uuid: str
    arguments: Text
    result: Text
    # What would stand for the result.
    placeholder: str
    # The same for equal calls, and for equal calls with equal results.
    asked: int
    fingerprint: int
    failed: bool = False
    # A later call may have to quote its lines.
    quotable: bool = True
    # The words of a report.
    topic: frozenset[str] = frozenset()

    @property
    def clearing_saves(self) -> int:
        return self.result.tokens - estimate_tokens(self.placeholder)


class Work(NamedTuple):
    """A round."""

    uses: list[ToolUse]
    # The tokens of the response, less its thinking.
    reply_tokens: int
    # The lines of its notice, their size, and whether they say all that matters of it.
    lines: list[Line]
    notice_tokens: int
    may_go: bool
    # The names that its notice repeats, and the lines that its edits replaced. Neither can be missed.
    lasting: frozenset[int]
    replaced: frozenset[int]
    # All the terms of its calls, and all the names in the model's words.
    written: frozenset[int]
    said: frozenset[int]


class Prompt(NamedTuple):
    """What a user or a client said."""

    terms: Terms
    mentions: frozenset[str]
    topic: frozenset[str]


def _read_prompt(situation: Situation, message: Message) -> Prompt:
    parts = [part for part in situation.parts(message) if part.kind in ("text", "instructions")]
    typed = [part.text for part in parts if part.kind == "text" and message.facts.typed and not message.facts.summary]
    mentions = frozenset[str]().union(*map(mentions_in, typed))
    text = "\n".join(part.text for part in parts)
    for changed in _changed_lines(situation, message):  # they are weighed with the round before
        text = text.replace(changed.text, "", 1)
    return Prompt(terms_in(text), mentions, topic_of("\n".join(typed)))


def _changed_lines(situation: Situation, message: Message) -> list[ChangedLines]:
    has_any = message.facts.changed_lines and message.source
    return situation.dialect.changed_lines(as_value(message.source)) if has_any else []


def _read_changes(situation: Situation, message: Message, terms_of: Callable[[str], Terms]) -> ToolUse:
    """The client's notes of changed files count as a read of those lines."""
    changed = _changed_lines(situation, message)
    paths, shown = tuple(each.path for each in changed), "\n".join(each.text for each in changed)
    action = Action("", "look", paths=paths, files=frozenset(map(last_part, paths)), looks=True)
    lines, same = Text(terms_of(shown), message.facts.changed_lines), hash((paths, shown))
    words = placeholder(message.uuid, CHANGED_LINES)
    return ToolUse(CHANGED_LINES, action, message.uuid, Text(Terms()), lines, words, same, same)


def _read_round(situation: Situation, each: Round, terms_of: Callable[[str], Terms]) -> Work:
    said = notices.said_in(situation, each)
    steps = notices.steps_of(situation, each, said)
    words = "\n".join(part.text for part in said if part.kind == "text")
    spoken = terms_of(words).names
    # These stay in view whatever happens: in the round, or in its notice.
    lasting = spoken | terms_of("\n".join(step.action.target for step in steps)).names
    seen, written, uses = set(lasting), set[int](), []

    def unseen(terms: Terms) -> Terms:
        terms = terms.without(seen)
        seen.update(*terms)
        return terms

    calls = [terms_of(_written(step.call)) for step in steps]
    replaced = terms_of("\n".join(_replaced(step.call) for step in steps if step.action.kind == "edit"))
    written.update(*replaced, *(terms for call in calls for terms in call))
    arguments = [Text(unseen(call)) for call in calls]
    gone = unseen(replaced).lines
    messages = (*each.messages, *followers(situation, each))
    # Before the results, in which such notes may stand.
    noted = (one for one in messages if one.facts.changed_lines)
    changes = [_read_changes(situation, one, lambda text: unseen(terms_of(text))) for one in noted]
    for step, text in zip(steps, arguments, strict=True):
        call, tokens = step.call, situation.branch.by_uuid[step.uuid].clearable().get(step.call.call_id, 0)
        asked = hash((call.name, call.text))
        uses.append(
            ToolUse(
                id=call.call_id,
                action=step.action,
                uuid=step.uuid,
                arguments=text,
                result=Text(unseen(terms_of(step.text)), tokens),
                placeholder=step.placeholder,
                asked=asked,
                fingerprint=hash((asked, *(part.text for part in step.result))),
                failed=step.failed,
                quotable=bool(step.action.files) or step.action.kind == "report" or "\n@@ -" in step.text,
                topic=topic_of(step.text) if step.action.kind == "report" else frozenset(),
            )
        )
    for message in (one for one in messages if one.facts.output):
        parts = [part for part in situation.parts(message) if part.call_id == OUTPUT]
        shown, same = (
            "\n".join(part.text for part in parts if part.kind == "result"),
            hash(tuple(p.text for p in parts)),
        )
        output = Text(unseen(terms_of(shown)), message.clearable()[OUTPUT])
        source = Action("", "other") if message.facts.plain_output else _source_of(parts, steps)
        left = notices.for_output(message.uuid, shown)
        uses.append(
            ToolUse(OUTPUT, source, message.uuid, Text(Terms()), output, left, same, same, topic=topic_of(shown))
        )
    uses += changes
    lines = notices.lines_of(each, said, steps)
    replies = sum(message.facts.tokens for message in each.messages if message.facts.side == "assistant")
    size = sum(line.tokens for line in lines)
    return Work(
        uses, replies, lines, size, _may_go_whole(each, said, steps, words), lasting, gone, frozenset(written), spoken
    )


def _may_go_whole(each: Round, said: list[Part], steps: list[notices.Step], words: str) -> bool:
    return (
        len(steps) == sum(part.kind == "call" for part in said) > 0
        and len(words) <= notices.LONGEST_SAID
        and not each.stays
        and all(part.kind in ("text", "thinking", "call") for part in said)
        and all(result.takes_text for message in each.messages for result in message.facts.results)
        and all(step.action.kind != "other" or len(step.call.text) > _LARGEST_RECORD for step in steps)
    )


def _source_of(output: list[Part], steps: list[notices.Step]) -> Action:
    """Media are what the round's calls fetched. Text is a report, from a subagent or a command."""
    if steps and any(part.kind != "result" for part in output):
        files, references = zip(*((step.action.files, step.action.references) for step in steps), strict=True)
        return steps[0].action._replace(files=frozenset().union(*files), references=frozenset().union(*references))
    return Action("", "report")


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
    # The declarations under which the calls were read.
    tool_kinds: Mapping[str, ToolKind] = {}

    def losing(self, terms: Iterable[set[int]]) -> "Reading":
        earlier = self.lost if len(self.lost) < _MOST_LOST else frozenset()
        return replace(self, lost=earlier.union(*terms))


def read(situation: Situation, before: Reading, leaving: frozenset[str]) -> tuple[Reading, int]:
    """Read what is in view and not leaving. Also count the new rounds that reach for something that was cut."""
    known: dict[tuple[str, ...], tuple[Message, Work | Prompt]] = {}
    if (kinds := situation.options.tool_kinds) != before.tool_kinds:
        before = replace(before, known={}, lost=frozenset())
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
            own.update(work.written, work.said)
            if lost:
                if any(done.action.kind == "recall" for done in work.uses) or not lost.isdisjoint(work.written):
                    regrets += 1
                lost.difference_update(
                    work.written, work.said, *(terms for done in work.uses for terms in done.result.terms)
                )
    standing = {text: before.notices.get(text) or terms_in(text) for text in situation.view.notes.values()}
    return Reading(known=known, notices=standing, own=before.own | own, lost=frozenset(lost), tool_kinds=kinds), regrets
