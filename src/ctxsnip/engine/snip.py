"""What a snip takes, what it keeps, and how that is said."""

from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from ctxsnip.core.branch import Round, Step
from ctxsnip.core.entries import Change
from ctxsnip.core.ids import short_id
from ctxsnip.engine.arguments import Wanted
from ctxsnip.engine.edits import proposal
from ctxsnip.engine.situation import Chooser, Situation

_MOST_LISTED = 12
_HOW = "Name steps by the ids in the [id:…] tags: `from` and `to`, or `message_ids`."


class Ids:
    """Resolves short ids, which may collide, and whole uuids."""

    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._steps: dict[str, list[Step]] = defaultdict(list)
        for step in situation.branch.steps:
            self._steps[short_id(step.uuid)].append(step)

    def _shows_its_id(self, step: Step) -> bool:
        """Typed text beside a result outlives it, tag and all."""
        outlives = step.facts.typed and bool(step.rounds) and step.uuid not in self._situation.view.summarised
        return outlives or self._situation.is_visible(step)

    def find(self, name: str, *, visible: bool = True) -> Step | str:
        """Return the one message that this names, or say why there is none."""
        whole = self._situation.branch.by_uuid.get(name)
        known = [whole] if whole else self._steps.get(name, [])
        found = [step for step in known if not visible or self._shows_its_id(step)]
        # Only user-side messages show their id to a model.
        found = [step for step in found if step.facts.side == "user"] or found
        if len(found) == 1:
            return found[0]
        if found:
            return f"{name} names more than one message; use a range between its neighbours"
        return f"{name} is already removed" if known else f"{name[:40]} is not the id of a message in view"


@dataclass
class Selection:
    by: Chooser
    rounds: list[Round] = field(default_factory=list)
    typed: list[Step] = field(default_factory=list)
    # By reason, the ids of what stays.
    kept: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    problems: list[str] = field(default_factory=list)

    def change(self, trigger: str, reason: str) -> Change:
        change = proposal(trigger, reason, self.rounds)
        steps = [*self.typed, *(step for each in self.rounds for step in each.steps)]
        going = {*change.removed_uuids, *(step.uuid for step in self.typed)}
        in_order = sorted((step for step in steps if step.uuid in going), key=lambda step: step.index)
        return replace(change, removed_uuids=tuple(step.uuid for step in in_order))


def select(situation: Situation, wanted: Wanted, by: Chooser) -> Selection:
    selection, ids = Selection(by), Ids(situation)
    rounds: dict[Round, None] = {}
    named = [ids.find(name) for name in wanted.ids]
    ends = [ids.find(name) for name in (wanted.start, wanted.end) if name]
    selection.problems += [found for found in (*ends, *named) if isinstance(found, str)]
    if len(ends) == 1:
        selection.problems.append("a range needs both `from` and `to`")
    elif ends and isinstance(ends[0], Step) and isinstance(ends[1], Step):
        rounds |= dict.fromkeys(_range(situation, ends[0], ends[1], selection, wanted))

    replies: set[Round] = set()
    for step in (found for found in named if isinstance(found, Step)):
        if not situation.is_visible(step):
            selection.kept["its result is already removed, and the user typed the rest"].append(short_id(step.uuid))
        elif step.rounds:
            rounds[step.rounds[0]] = None
        elif why := _why_prompt_stays(situation, step, by):
            selection.kept[why].append(short_id(step.uuid))
        elif step not in selection.typed:
            selection.typed.append(step)
            replies.update(_reply_in_words(situation, step))
    for each in sorted(rounds.keys() | replies, key=lambda each: each.start):
        why = situation.why_kept(each, by)
        if situation.dialect.alternates and not each.calls and each not in replies:
            why = why or "a reply in words goes only with its prompt"
        if why:
            selection.kept[why].append(short_id(each.named_by.uuid))
        else:
            selection.rounds.append(each)
    return selection


def _range(situation: Situation, one: Step, other: Step, selection: Selection, wanted: Wanted) -> list[Round]:
    low, high = sorted(step.rounds[0].start if step.rounds else step.index for step in (one, other))
    for step in situation.branch.steps[low : high + 1]:
        name = short_id(step.uuid)
        if step.facts.typed and situation.is_visible(step) and name not in wanted.ids:
            selection.kept["the user typed it"].append(name)
    return [each for each in situation.visible_rounds() if low <= each.start <= high]


def _why_prompt_stays(situation: Situation, step: Step, by: Chooser) -> str:
    if step.facts.fixed or not step.facts.typed or step.facts.results:
        return step.facts.fixed or "it holds instructions"
    steps = situation.branch.steps
    if step is next(each for each in steps if each.facts.typed):
        return "it is the user's first message"
    if step is next(each for each in reversed(steps) if each.facts.typed):
        return "it is the user's latest message"
    return situation.why_held([step], by)


def _reply_in_words(situation: Situation, prompt: Step) -> list[Round]:
    steps = situation.branch.steps
    for index in range(prompt.index + 1, len(steps)):
        step = steps[index]
        if step.facts.typed:
            break
        if step.rounds:
            return [step.rounds[0]] if not step.rounds[0].calls and situation.is_visible(step) else []
    return []


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def explain(situation: Situation, selection: Selection, change: Change, tokens: int, when: str) -> str:
    """Say what goes, when, how much that frees, and what stays and why."""
    lines = []
    if change.removed_uuids or change.cleared:
        going = sorted([*selection.typed, *(each.named_by for each in selection.rounds)], key=lambda step: step.index)
        names = _listed([short_id(step.uuid) for step in going])
        lines.append(f"Snipped {names}: about {tokens:,} tokens, {when}.")
        if change.cleared:
            lines.append("Where a result holds instructions, they and its call stay.")
    else:
        lines.append("Nothing was snipped.")
    lines += [f"Kept {_listed(names)}: {why}." for why, names in selection.kept.items()]
    lines += [f"Note: {problem}." for problem in selection.problems[:_MOST_LISTED]]
    if not (selection.rounds or selection.typed or selection.kept):
        free = [each for each in situation.visible_rounds() if each.calls and not situation.why_kept(each, "model")]
        largest = sorted(free, key=lambda each: -each.tokens)[:5]
        sizes = ", ".join(f"{short_id(each.named_by.uuid)} ({each.tokens:,} tokens)" for each in largest)
        lines += [_HOW] * (not selection.problems) + [f"The largest steps in view: {sizes}."] * bool(largest)
        lines += ["There is no need to try again."] * (selection.by == "model")
    return "\n".join(lines)


def tokens_of(situation: Situation, change: Change) -> int:
    """Estimate what a change frees, without laying it out."""
    steps = situation.branch.by_uuid
    removed = sum(steps[uuid].facts.tokens for uuid in change.removed_uuids)
    cleared = sum(
        result.tokens - result.instruction_tokens
        for uuid, texts in change.cleared.items()
        for result in steps[uuid].facts.results
        if result.call_id in texts
    )
    return round((removed + cleared) * situation.scale)
