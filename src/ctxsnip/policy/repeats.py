"""When the conversation comes back to something that a removed call may have changed, and the line that says so.

No window holds every refund of a long shift. But a call names what it acts on by a *reference*, such as `A7003` or an
email address. Those of the removed calls are gathered once after each cut, and looked for in the newest messages.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from ctxsnip.core.branch import Round
from ctxsnip.core.entries import Pointer
from ctxsnip.core.facts import Part
from ctxsnip.core.ids import short_id
from ctxsnip.core.options import by_glob
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.tools import role_of

# A reference may have any of these marks in it, as `ann+shop@x.example` or `INV/2026/7` do.
_WORD = re.compile(r"\w[\w.@+/:#=-]{2,}\w")
# It may also be a piece of such a word, as in `orders/A7003` or `id=ann+shop@x.example`.
_PIECES = (re.compile(r"\w[\w.@+-]{2,}\w"), re.compile(r"\w[\w.@-]{2,}\w"))
# An amount, a date or a time stands for no one thing. A web address is mostly given to a tool that only reads.
_NO_ONE_THING = r"\d+\.\d+$|\d{4}-\d\d-\d\d(?:t|$)|\d\d?/\d\d?/\d+$|\d{4}/\d\d?/\d\d?$|\d\d?:\d\d"
_is_reference = re.compile(rf"(?!{_NO_ONE_THING}|https?:).*[\d@]").match
# In characters. A long result, such as a list of all orders, is about nothing in particular.
_LONGEST_TEXT = 8000
# A line names at most so many calls. A reference that more of them have, such as the shop's own, tells nothing.
_MOST_NAMED = 8
# A cut may come in the middle of the work on something, which takes about so many rounds.
_AT_HAND = 3


class _Call(NamedTuple):
    tool: str
    # The message by which the model recalls its round.
    uuid: str


class Removed(Struct, frozen=True):
    """The calls that neither the view nor a notice shows, by their references. It only saves work."""

    cuts: tuple[object, ...] = ()
    calls: dict[str, list[_Call]] = {}


def look(situation: Situation, removed: Removed) -> tuple[Pointer | None, Removed]:
    """Return a pointer for the newest messages, if they name what a removed call did."""
    view, branch = situation.view, situation.branch
    # An agent may offer a tool only at times, and so not when the cut is made.
    cuts = (view.last_cut and view.last_cut.uuid, len(view.removed), len(view.summarised), situation.head.declared)
    if cuts != removed.cuts:
        removed = Removed(cuts, _gather(situation))
    if not (removed.calls and branch.rounds):
        return None, removed
    at_hand = branch.messages[branch.rounds[-_AT_HAND:][0].start :]
    just_cut = view.last_cut and view.last_cut.parent_uuid == branch.tip
    newest = at_hand if just_cut else branch.messages[branch.rounds[-1].start :]
    texts = [text for message in newest for part in situation.parts(message) for text in _texts(situation, part)]
    told = " ".join(view.pointers[each.uuid].text for each in at_hand if each.uuid in view.pointers)
    whole = _WORD.findall(" ".join(texts).casefold())
    words = (piece for word in whole for form in (_WORD, *_PIECES) for piece in form.findall(word))
    calls = (call for word in words for call in removed.calls.get(word, ()))
    if not (named := [call for call in dict.fromkeys(calls) if short_id(call.uuid) not in told][-_MOST_NAMED:]):
        return None, removed
    steps = ", ".join(f"{call.tool} in step {short_id(call.uuid)}" for call in named)
    text = f"[ctxsnip: removed calls concern what is named above: {steps}. Recall that id before you repeat one.]"
    return Pointer(named[-1].uuid, text), removed


def _texts(situation: Situation, part: Part) -> Iterator[str]:
    """What `recall` and `snip` answer names removed things by its nature."""
    caller = situation.branch.by_call.get(part.call_id)
    if any(call.id == part.call_id and call.name in situation.tools for call in (caller.facts.calls if caller else ())):
        return
    if part.kind == "call":
        yield from _references(part.arguments)
    elif part.kind in ("text", "result") and len(part.text) <= _LONGEST_TEXT:
        yield part.text


def _references(value: object) -> Iterator[str]:
    """Yield the values in a call's arguments that are a reference and nothing else."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _references(each)
    elif _WORD.fullmatch(word := str(value).lstrip("#+").casefold()) and _is_reference(word):
        yield word


def _gather(situation: Situation) -> dict[str, list[_Call]]:
    """Of calls that are alike, the latest stands for all. So there is none to point to while that is in view."""
    if not (tools := _writing(situation)):
        return {}
    latest: dict[str, dict[tuple[str, str], Round]] = {}
    for each in (each for each in situation.branch.rounds if any(call.name in tools for call in each.calls)):
        said = (part for one in each.messages if one.facts.side == "assistant" for part in situation.parts(one))
        for part in (part for part in said if part.kind == "call" and part.name in tools):
            for word in _references(part.arguments):
                latest.setdefault(word, {})[part.name, str(part.arguments)] = each
    noted = set(re.findall(r"\w+", " ".join(situation.view.notes.values())))

    def is_gone(each: Round) -> bool:
        return each.is_hidden(situation.view) and noted.isdisjoint(short_id(one.uuid) for one in each.messages)

    return {
        word: gone
        for word, calls in latest.items()
        if len(calls) <= _MOST_NAMED
        and (gone := [_Call(tool, each.named_by.uuid) for (tool, _), each in calls.items() if is_gone(each)])
    }


def _writing(situation: Situation) -> set[str]:
    """Return the `write` tools. The line is on the user's side, so it may name only those that the client declares.

    An agent that works in a shell has many tools that nobody declares, and most of them only look things up.
    """
    kinds = situation.options.tool_kinds
    tools = {name for name, _ in situation.head.declared if role_of(name, kinds) == "write"} - set(situation.tools)
    called = {call.name for each in situation.branch.rounds for call in each.calls} if tools else ()
    codes = any(role_of(name, {}) == "shell" for name in called)
    return {name for name in tools if not codes or by_glob(kinds, name) == "write"}
