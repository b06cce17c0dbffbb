"""What a snip takes, what it keeps, and how that is said."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from ctxsnip.core.branch import Branch, Message, Round
from ctxsnip.core.entries import Change, Trigger
from ctxsnip.core.facts import OUTPUT
from ctxsnip.core.ids import short_id
from ctxsnip.core.tools import Wanted
from ctxsnip.engine.edits import placeholders, proposal
from ctxsnip.engine.situation import Chooser, Situation

_MOST_LISTED = 12


def _by_id(messages: Iterable[Message]) -> dict[str, list[Message]]:
    found = defaultdict(list)
    for message in messages:
        found[short_id(message.uuid)].append(message)
    return found


class Ids:
    """Resolves short ids, which may collide, and whole uuids."""

    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._in_view = _by_id(piece.message for piece in situation.layout.pieces if piece.message)

    @cached_property
    def _anywhere(self) -> dict[str, list[Message]]:
        return _by_id(self._situation.branch.messages)

    def _shows_its_id(self, message: Message) -> bool:
        """Typed text beside a result outlives it, tag and all."""
        outlives = message.facts.typed and self._situation.view.keeps_typed(message.uuid, in_round=bool(message.rounds))
        return outlives or self._situation.is_visible(message)

    def find(self, name: str, *, visible: bool = True) -> Message | str:
        """Return the one message that this names, or say why there is none."""
        whole = self._situation.branch.by_uuid.get(name)
        known = [whole] if whole else (visible and self._in_view.get(name)) or self._anywhere.get(name, [])
        found = [message for message in known if not visible or self._shows_its_id(message)]
        # Only user-side messages show their id to a model.
        found = [message for message in found if message.facts.side == "user"] or found
        if len(found) == 1:
            return found[0]
        if found:
            return f"{name} names more than one message; use a range between its neighbours"
        return f"{name} is already removed" if known else f"{name[:40]} is not the id of a message in view"

    def find_end(self, name: str) -> Message | str:
        """An end of a range only marks a place, so it may be out of view."""
        found = self.find(name)
        return self.find(name, visible=False) if isinstance(found, str) and name not in self._in_view else found


@dataclass
class Selection:
    by: Chooser
    can_recall: bool
    rounds: list[Round] = field(default_factory=list)
    typed: list[Message] = field(default_factory=list)
    # Messages outside the rounds, of which only a tool's output goes.
    outputs: list[Message] = field(default_factory=list)
    # By reason, the ids of what stays.
    kept: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    problems: list[str] = field(default_factory=list)

    def change(self, trigger: Trigger, reason: str) -> Change:
        change = proposal(trigger, reason, self.rounds, cleared=placeholders(self.outputs, can_recall=self.can_recall))
        messages = [*self.typed, *(message for each in self.rounds for message in each.messages)]
        going = {*change.removed_uuids, *(message.uuid for message in self.typed)}
        in_order = sorted((message for message in messages if message.uuid in going), key=lambda message: message.index)
        return replace(change, removed_uuids=tuple(message.uuid for message in in_order))


def lacks_an_end(branch: Branch, wanted: Wanted) -> bool:
    """Whether a range ends at no message of this branch, as at one that a headless session has freed."""
    ends = {name for name in (wanted.start, wanted.end) if name and name not in branch.by_uuid}
    return bool(ends and ends - _by_id(branch.messages).keys())


def select(situation: Situation, wanted: Wanted, by: Chooser) -> Selection:
    selection, ids = Selection(by, situation.can_recall), Ids(situation)
    rounds: dict[Round, None] = {}
    named = [ids.find(name) for name in wanted.ids]
    ends = [ids.find_end(name) for name in (wanted.start, wanted.end) if name]
    selection.problems += [found for found in (*ends, *named) if isinstance(found, str)]
    if len(ends) == 1:
        selection.problems.append("a range needs both `from` and `to`")
    elif ends and isinstance(ends[0], Message) and isinstance(ends[1], Message):
        rounds |= dict.fromkeys(_range(situation, ends[0], ends[1], selection, wanted))

    replies: set[Round] = set()
    for message in (found for found in named if isinstance(found, Message)):
        if not situation.is_visible(message):
            selection.kept["its result is already removed, and the user typed the rest"].append(short_id(message.uuid))
        elif message.facts.output and not (message.facts.typed or _in_visible_round(situation, message)):
            _take_output(situation, message, selection)
        elif message.rounds and message.rounds[0].is_in_words:
            _take_output(situation, message.rounds[0].named_by, selection)
        elif message.rounds:
            rounds[message.rounds[0]] = None
        elif why := _why_prompt_stays(situation, message, by):
            selection.kept[why].append(short_id(message.uuid))
        elif message not in selection.typed:
            selection.typed.append(message)
            replies.update(_reply_in_words(situation, message))
    for each in sorted(rounds.keys() | replies, key=lambda each: each.start):
        why, name = situation.why_kept(each, by), short_id(each.named_by.uuid)
        if situation.dialect.alternates and not each.calls and each not in replies:
            why = why or "a reply in words goes only with its prompt"
        if why:
            selection.kept[why].append(name)
        else:
            selection.rounds.append(each)
            if each.holds_answer:
                selection.kept["the user's words in its result stay, and so does its call"].append(name)
    return selection


def _in_visible_round(situation: Situation, message: Message) -> bool:
    """Of a round in words only the output goes: it has no result in which a notice could say what was done."""
    return bool(message.rounds) and not (message.facts.plain_output or message.rounds[0].is_hidden(situation.view))


def _take_output(situation: Situation, message: Message, selection: Selection) -> None:
    name = short_id(message.uuid)
    each = message.rounds[0] if message.rounds and message.facts.plain_output else None
    if why := situation.why_kept(each, selection.by) if each else situation.why_held([message], selection.by):
        selection.kept[why].append(name)
    elif OUTPUT in situation.view.cleared.get(message.uuid, ()):
        selection.kept["its output is already removed"].append(name)
    elif not placeholders([message]):
        selection.kept["it is too short to be worth a cut"].append(name)
    elif message not in selection.outputs:
        selection.outputs.append(message)


def _range(situation: Situation, one: Message, other: Message, selection: Selection, wanted: Wanted) -> list[Round]:
    low, high = sorted(message.rounds[0].start if message.rounds else message.index for message in (one, other))
    if (last := situation.branch.messages[high].rounds) and last[0].is_in_words:
        high = last[0].named_by.index
    for message in situation.branch.messages[low : high + 1]:
        name = short_id(message.uuid)
        if message.facts.typed and situation.is_visible(message) and name not in wanted.ids:
            selection.kept["the user typed part of it" if message.facts.output else "the user typed it"].append(name)
        if message.facts.output and situation.is_visible(message) and not _in_visible_round(situation, message):
            _take_output(situation, message, selection)
    between = [each for each in situation.visible_rounds() if low <= each.start <= high and not each.is_in_words]
    if not (between or selection.outputs or selection.kept):
        selection.problems.append("all of that range is already removed")
    return between


def _why_prompt_stays(situation: Situation, message: Message, by: Chooser) -> str:
    if message.facts.fixed or not message.facts.typed or message.facts.results:
        return message.facts.fixed or "it holds instructions"
    messages = situation.branch.messages
    if message is next(each for each in messages if each.facts.typed):
        return "it is the user's first message"
    if message is next(each for each in reversed(messages) if each.facts.typed):
        return "it is the user's latest message"
    return situation.why_held([message], by)


def _reply_in_words(situation: Situation, prompt: Message) -> list[Round]:
    messages = situation.branch.messages
    for index in range(prompt.index + 1, len(messages)):
        message = messages[index]
        if message.facts.typed:
            break
        if message.rounds:
            return [message.rounds[0]] if not message.rounds[0].acts and situation.is_visible(message) else []
    return []


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def explain(situation: Situation, selection: Selection, change: Change, tokens: int, when: str) -> str:
    """Say what goes, when, how much that frees, and what stays and why."""
    lines = []
    if change.removed_uuids or change.cleared:
        named = {*selection.typed, *selection.outputs, *(each.named_by for each in selection.rounds)}
        going = sorted(named, key=lambda message: message.index)
        names = _listed([short_id(message.uuid) for message in going])
        lines.append(f"Snipped {names}: about {tokens:,} tokens, {when}.")
        if any(each.instructs for each in selection.rounds):
            lines.append("Where a result holds instructions, they and its call stay.")
    else:
        lines.append("Nothing was snipped.")
    lines += [f"Kept {_listed(names)}: {why}." for why, names in selection.kept.items()]
    lines += [f"Note: {problem}." for problem in selection.problems[:_MOST_LISTED]]
    if not (selection.rounds or selection.typed or selection.outputs or selection.kept):
        free = [each for each in situation.visible_rounds() if each.acts and not situation.why_kept(each, "model")]
        largest = sorted(free, key=lambda each: -each.tokens)[:5]
        sizes = ", ".join(f"{short_id(each.named_by.uuid)} ({each.tokens:,} tokens)" for each in largest)
        # What a model reads calls a round a step.
        noun = "steps" if selection.by == "model" else "rounds"
        if not selection.problems:
            lines.append(f"Name {noun} by the ids in the [id:…] tags: `from` and `to`, or `message_ids`.")
        if largest:
            lines.append(f"The largest {noun} in view: {sizes}.")
        if selection.by == "model":
            lines.append("There is no need to try again.")
    return "\n".join(lines)


def tokens_of(situation: Situation, change: Change) -> int:
    """Estimate what a change frees, without laying it out."""
    messages = situation.branch.by_uuid
    # Of a result that is cleared already, only its placeholder is left to go.
    sent = {piece.message.uuid: piece.tokens for piece in situation.layout.pieces if piece.message}
    removed = sum(min(messages[uuid].facts.tokens, sent.get(uuid, 0)) for uuid in change.removed_uuids)
    cleared = sum(
        tokens
        for uuid, texts in change.cleared.items()
        for call_id, tokens in messages[uuid].clearable().items()
        if call_id in texts
    )
    return round((removed + cleared) * situation.scale)
