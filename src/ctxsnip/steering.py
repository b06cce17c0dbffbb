"""Look at a conversation and overrule its cuts, with the answer in words for people.

The commands, the page and the commands inside a client all come here. A refusal is a CtxsnipError, worded likewise.
"""

import os
import time
from collections.abc import Sequence

from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.outcomes import Pinned, warning
from ctxsnip.conversation.overruling import when
from ctxsnip.conversation.reader import Reader
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.reports import cuts as listing
from ctxsnip.reports.scrollback import Cut
from ctxsnip.reports.status import Status
from ctxsnip.reports.wording import count


def status(conversation: Conversation) -> str:
    """Return a few lines. For a status bar, `Status(standing).line(now)` is one line, and weighs nothing."""
    return _lines(*Status(conversation.standing(), conversation.outlook()).lines(time.time()))


def cuts(reader: Reader) -> str:
    return _lines(*listing.lines(listing.cuts_of(reader), time.time())) or "Nothing has been cut."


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
        f"Undid cut {cut.id} ({cut.extent}). That is back in view {when(waits=undone.waits)}, "
        "and it is not cut again automatically unless the window fills up."
    )
    return cut, _lines(said, undone.warning)


def pin(conversation: Conversation, names: Sequence[str], *, pinned: bool, folder: str = "") -> tuple[Pinned, str]:
    """Take ids and paths. `folder` is where the user stands, by default the conversation's project."""
    project = conversation.header.project if conversation.header else ""
    folder = folder or project
    names = [_in_project(name, folder, project) for name in names]
    for name, uuids in conversation.pin(names, dry_run=True).files.items() if pinned else ():
        if os.path.isdir(os.path.join(folder, name)):
            raise CtxsnipError(f"Nothing was changed: {name} is a folder. Name the files in it.")
        if not (uuids or os.path.isfile(os.path.join(folder, name))):
            raise CtxsnipError(f"Nothing was changed: there is no file {name}, and the model has read none.")
    done = conversation.pin(names, pinned=pinned)
    by_id = len(set(done).difference(*done.files.values()))
    named = [count(by_id, "message")] if by_id else []
    if not pinned:
        return done, _lines(f"Unpinned {', '.join([*named, *done.files])}.", done.warning)
    in_view = f"in view {when(waits=done.waits)}"
    said = [f"Pinned {each}: {in_view}, and only you can cut there." for each in named]
    for path, uuids in done.files.items():
        text = f"{in_view}, and after each later read or edit" if uuids else "kept in view once the model has read it"
        said.append(f"Pinned {path}: its latest text is {text}.")
    return done, _lines(*said, done.warning)


def _in_project(name: str, folder: str, project: str) -> str:
    """Spell out the path of a file that is here, so that it stands for no other file of that name."""
    path = os.path.abspath(os.path.join(folder, os.path.expanduser(name.removeprefix("@"))))
    is_here = project and os.path.isfile(path) and (path + os.sep).startswith(os.path.join(project, ""))
    return path if is_here or name.startswith(("~", "../")) else name.removeprefix("@")


def pause(conversation: Conversation, *, paused: bool) -> str:
    changed = conversation.pause(paused)
    if paused:
        opening = "Paused." if changed else "Cuts were paused already."
        return f"{opening} Until you resume, ctxsnip cuts nothing more unless the window fills up. Earlier cuts stay."
    return "Resumed. ctxsnip cuts again when that pays." if changed else "Cuts were not paused."


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))
