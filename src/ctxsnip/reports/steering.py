"""Snip, undo and pin by hand, with the answer in words for people. The commands and the page both come here."""

from collections.abc import Sequence

from msgspec.structs import replace

from ctxsnip.core.entries import Boundary
from ctxsnip.engine.arguments import Wanted, read_ids
from ctxsnip.reports.scrollback import Cut
from ctxsnip.reports.wording import count
from ctxsnip.session import steering
from ctxsnip.session.conversation import Conversation


def cut_by_hand(
    conversation: Conversation,
    ids: Sequence[str],
    start: str = "",
    end: str = "",
    *,
    auto: bool = False,
    budget: int | None = None,
) -> tuple[Cut | None, str]:
    """Return the last cut that was made, if any, and what to tell the user."""
    cut, said = None, []
    if ids or start:
        first, last = (next(iter(read_ids(name)), "") for name in (start, end))
        snipped = steering.snip_by_hand(conversation, Wanted(tuple(read_ids(list(ids))), first, last))
        said.append(snipped.text)
        if not isinstance(snipped.boundary, Boundary):
            return None, said[0]
        cut = Cut(snipped.boundary)
    if auto or budget:
        tidied, size = _tidy(conversation, budget)
        said.append(f"Made {tidied.line()}." if tidied else "Nothing is stale enough to snip.")
        said += [f"It is still about {size:,} tokens: all that is left must stay."] * (size > (budget or size))
        cut = tidied or cut
    return cut, "\n".join(said)


def _tidy(conversation: Conversation, budget: int | None) -> tuple[Cut | None, int]:
    def cut() -> tuple[Cut | None, int]:
        situation = conversation.current(waiting=True)
        if (change := conversation.planner.policy.cut_now(situation, budget)) is None:
            return None, situation.size
        # Only the user's own edits outlive a response that is under way.
        edit, after = conversation.commit(situation, replace(change, trigger="user"))
        return Cut(edit) if isinstance(edit, Boundary) else None, after.size

    with conversation.working():
        return conversation.racing(cut)


def undo(conversation: Conversation, name: str | None) -> tuple[Cut, str]:
    cut = Cut(steering.undo(conversation, name), undone=True)
    freed = count(max(0, cut.boundary.snip_metadata.tokens_freed), "token")
    return cut, (
        f"Undid cut {cut.id} ({cut.extent}, {freed}). From the next request on that is back in view, "
        "and it will not be cut again automatically."
    )


def pin(conversation: Conversation, ids: Sequence[str], *, pinned: bool) -> tuple[list[str], str]:
    uuids = list(dict.fromkeys(steering.pin(conversation, read_ids(list(ids)), pinned=pinned)))
    messages = count(len(uuids), "message")
    if pinned:
        return uuids, f"Pinned {messages}: in view from the next request on, and only you can cut there."
    return uuids, f"Unpinned {messages}."
