"""Snip, undo and pin by hand, with the answer in words for people. The commands and the page both come here."""

from collections.abc import Sequence

from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.outcomes import Pinned, warning
from ctxsnip.reports.scrollback import Cut
from ctxsnip.reports.wording import count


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
        snipped = conversation.snip(start, end, ids)
        if snipped.boundary is None:
            return None, snipped.text
        cut, said = Cut(snipped.boundary), [snipped.text]
    if auto or budget:
        if tidied := conversation.tidy(budget):
            cut = Cut(tidied)
        said.append(f"Made {Cut(tidied).line()}." if tidied else "Nothing is stale enough to snip.")
        said.append(warning(tidied.snip_metadata, cuts=True) if tidied else "")
        if budget and (size := conversation.size()) > budget:
            said.append(f"It is still about {size:,} tokens: all that is left must stay.")
    return cut, _lines(*said)


def undo(conversation: Conversation, name: str | None) -> tuple[Cut, str]:
    cut = Cut(undone := conversation.undo(name), undone=True)
    said = (
        f"Undid cut {cut.id} ({cut.extent}). From the next request on that is back in view, "
        "and it is not cut again automatically unless the window fills up."
    )
    return cut, _lines(said, undone.warning)


def pin(conversation: Conversation, ids: Sequence[str], *, pinned: bool) -> tuple[Pinned, str]:
    uuids = conversation.pin(ids, pinned=pinned)
    messages = count(len(uuids), "message")
    said = f"Pinned {messages}: in view from the next request on, and only you can cut there."
    return uuids, _lines(said if pinned else f"Unpinned {messages}.", uuids.warning)


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))
