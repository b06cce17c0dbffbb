"""When a new prompt or result concerns something removed, and the line that then points the model to it.

The sign is a name, such as `retry_limit` or `W2378156`, that a removed round holds and nothing in view does. Those
names are gathered once after each cut. Any other request only reads its own new messages.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.branch import Round
from ctxsnip.core.codec import as_value, strings
from ctxsnip.core.entries import Pointer
from ctxsnip.core.facts import Part
from ctxsnip.core.ids import short_id
from ctxsnip.engine.layout import Piece
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.terms import ends_of, words_in

# One name is enough in a prompt. A result must be short, and hold so many, which are this share of all its names.
_LONGEST_RESULT, _FEWEST_NAMES, _LEAST_SHARE = 8000, 3, 0.15
# And the round must hold so many more, or else the result has just brought back most of it.
_FEWEST_LEFT = 10
_MOST_POINTERS, _IN_ROUNDS = 3, 100
# Of what was removed, only the newest is read: so many windows of it, and so many tokens at most.
_WINDOWS, _MOST_TOKENS = 2, 500_000
_is_name = re.compile(rb"(?=.{6,80}$).*?(?:[_0-9]|[a-z][A-Z])").match


class _Removed(NamedTuple):
    # The message that the model is to recall, and the last one of its round that is out of view.
    id: str
    uuid: str
    names: frozenset[bytes]


class Lost(Struct, frozen=True):
    """The names that are out of view. It only saves work: it can be made again from the history."""

    # What it holds for: the cuts in force, and the request up to the reply that is its last piece.
    cuts: tuple[object, ...] = ()
    pieces: int = 0
    reply: str = ""
    # Newest first.
    rounds: tuple[_Removed, ...] = ()
    names: frozenset[bytes] = frozenset()
    # Those that have come into view again since.
    back: frozenset[bytes] = frozenset()


def look(situation: Situation, lost: Lost) -> tuple[Pointer | None, Lost]:
    """Return a pointer for the messages that follow the last reply, if they call for one."""
    lost = _up_to_date(situation, lost)
    pieces = situation.layout.pieces[lost.pieces :] if lost.names else []
    parts = [(piece, part, _words([part])) for piece in pieces for part in _parts(situation, piece)]
    for piece, part, words in reversed(parts):
        named = (words & lost.names) - lost.back
        if not (named and piece.message and piece.side == "user"):
            continue
        best = max(lost.rounds, key=lambda each: len(named & each.names))
        if part.kind == "text":
            concerns = piece.message.facts.typed
        else:
            left = (best.names - lost.back).difference(*(words for _, _, words in parts))
            least = max(_FEWEST_NAMES, _LEAST_SHARE * sum(1 for word in words if _is_name(word)))
            concerns = _is_short_result(situation, part) and len(named & best.names) >= least
            concerns = concerns and len(left) >= _FEWEST_LEFT
        if concerns and _may_point(situation, best):
            text = f"[ctxsnip: removed step {best.id} has more on what is named above. Recall that id if you need it.]"
            return Pointer(best.uuid, text), lost
    return None, lost


def _is_short_result(situation: Situation, part: Part) -> bool:
    """What `recall` and `snip` answer names removed things by its nature."""
    caller = situation.branch.by_call.get(part.call_id)
    calls = caller.facts.calls if caller else ()
    is_ours = any(call.id == part.call_id and call.name in situation.tools for call in calls)
    return part.kind == "result" and len(part.text) <= _LONGEST_RESULT and not is_ours


def _may_point(situation: Situation, removed: _Removed) -> bool:
    pointers, branch = situation.view.pointers, situation.branch
    since = branch.rounds[-_IN_ROUNDS:][0].start
    recent = sum(message.uuid in pointers for message in branch.messages[since:])
    return recent < _MOST_POINTERS and all(each.to != removed.uuid for each in pointers.values())


def _up_to_date(situation: Situation, lost: Lost) -> Lost:
    view, layout = situation.view, situation.layout
    cuts = (view.last_cut and view.last_cut.uuid, len(view.removed), len(view.summarised), len(view.cleared))
    end = layout.stops[-1].pieces if layout.stops else 0
    if cuts == lost.cuts and lost.pieces <= end and _last_uuid(layout.pieces, lost.pieces) == lost.reply:
        new = layout.pieces[lost.pieces : end] if lost.names else []
        back = {name for piece in new for name in _words(_parts(situation, piece)) & lost.names} - lost.back
        lost = replace(lost, back=lost.back | back) if back else lost
    else:
        lost = _gather(situation, layout.pieces[:end])
    return replace(lost, cuts=cuts, pieces=end, reply=_last_uuid(layout.pieces, end))


def _last_uuid(pieces: list[Piece], end: int) -> str:
    return message.uuid if end and (message := pieces[end - 1].message) else ""


def _gather(situation: Situation, in_view: list[Piece]) -> Lost:
    seen = set[bytes]()
    for piece in in_view:
        seen |= _words(_parts(situation, piece))
    rounds = []
    for each, uuid in _removed(situation):
        words = _words(part for message in each.messages for part in situation.parts(message))
        if names := frozenset(filter(_is_name, words - seen)):
            rounds.append(_Removed(short_id(each.named_by.uuid), uuid, names))
    return Lost(rounds=tuple(rounds), names=frozenset[bytes]().union(*(each.names for each in rounds)))


def _removed(situation: Situation) -> Iterator[tuple[Round, str]]:
    """Yield the rounds that are out of view, in whole or in part, newest first. A recall holds only copies."""
    tokens, horizon = 0, min(_WINDOWS * situation.window, _MOST_TOKENS)
    for each in reversed(situation.branch.rounds):
        gone = [message.uuid for message in each.messages if situation.view.lacks(message.uuid)]
        if gone and not (each.calls and all(call.name in situation.tools for call in each.calls)):
            yield each, gone[-1]
            if (tokens := tokens + each.tokens) > horizon:
                return


def _parts(situation: Situation, piece: Piece) -> list[Part]:
    return situation.dialect.any_parts(as_value(piece.payload))


def _words(parts: Iterable[Part]) -> set[bytes]:
    said = (part for part in parts if part.kind not in ("thinking", "media"))
    texts = (text for part in said for text in strings(part.arguments or part.text))
    return words_in(" ".join(map(ends_of, texts)).encode(errors="replace"))
