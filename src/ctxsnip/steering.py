"""Look at a conversation and overrule its cuts, with the answer in words for people.

The commands, the page and the commands inside a client all come here. A refusal is a CtxsnipError, worded likewise.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.outcomes import Pinned, Taken, warning
from ctxsnip.conversation.overruling import COMPACTED_SINCE, when
from ctxsnip.core.errors import CtxsnipError, NotUnderstood
from ctxsnip.core.options import Options
from ctxsnip.reports import cuts as listing
from ctxsnip.reports.overview import opening
from ctxsnip.reports.scrollback import Cut
from ctxsnip.reports.status import BYPASSED, Status
from ctxsnip.reports.wording import count
from ctxsnip.store.base import Store
from ctxsnip.store.relatives import refuse_if_shared as refuse_if_shared
from ctxsnip.transcripts.since import News, news


def opened(store: Store, key: str, options_for: Callable[[str], Options]) -> Conversation:
    """Open a log with the settings of its own project."""
    header, _ = opening(store, key)
    return Conversation.existing(store, key, options_for(header.project if header else ""))


def status_of(conversation: Conversation, *, weighed: bool) -> Status:
    """A status bar asks often, and leaves out what is stale: to have that `weighed` takes about as long as a cut."""
    outlook = None
    with suppress(NotUnderstood):
        outlook = conversation.outlook() if weighed and not conversation.damage else None
    return Status(conversation.standing(), outlook, _news(conversation))


def status(conversation: Conversation) -> str:
    return _lines(*status_of(conversation, weighed=True).lines(time.time()))


def cuts_of(conversation: Conversation) -> list[listing.Made]:
    found = listing.cuts_of(conversation)
    if _news(conversation) != "compacted":
        return found
    return [made._replace(state="compacted") if made.state == "in force" else made for made in found]


def cuts(conversation: Conversation) -> str:
    return _lines(*listing.lines(cuts_of(conversation), time.time())) or "Nothing has been cut."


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
    made, said, remarks = _cut(conversation, ids, start, end, auto=auto, budget=budget)
    return made[-1] if made else None, _lines(*said, *remarks)


class Preview(NamedTuple):
    # The copy on which the cuts were made.
    conversation: Conversation
    cuts: list[Cut]
    rounds: list[Taken]
    text: str


def preview(
    conversation: Conversation,
    ids: Sequence[str],
    start: str = "",
    end: str = "",
    *,
    auto: bool = False,
    budget: int | None = None,
) -> Preview:
    """Do to a copy what `cut_by_hand` would do."""
    copy = conversation.rehearsal()
    made, said, remarks = _cut(copy, ids, start, end, auto=auto, budget=budget)
    rounds = copy.taken_by([cut.boundary for cut in made])
    if made:
        freed = sum(cut.boundary.snip_metadata.tokens_freed for cut in made)
        extent = ", ".join(cut.extent for cut in made)
        said = [*(each.line() for each in rounds), f"Would free about {freed:,} tokens ({extent})."]
    return Preview(copy, made, rounds, _lines(*said, *remarks, "Dry run: nothing was changed."))


def _cut(
    conversation: Conversation, ids: Sequence[str], start: str, end: str, *, auto: bool, budget: int | None
) -> tuple[list[Cut], list[str], list[str]]:
    """Return the cuts, a line for each thing that was asked, and what else there is to say."""
    made, said, remarks = list[Cut](), list[str](), [_out_of_step(conversation)]
    if ids or start:
        snipped = conversation.snip(start, end, ids)
        said.append(snipped.text.partition("\n")[0])
        remarks[:0] = snipped.remarks
        if snipped.boundary is None:
            return made, said, remarks
        made.append(Cut(snipped.boundary))
    if auto or budget:
        if tidied := conversation.tidy(budget):
            made.append(Cut(tidied))
            remarks.append(warning(tidied.snip_metadata, cuts=True))
        said.append(f"Made {Cut(tidied).line()}." if tidied else "Nothing is stale enough to snip.")
        if budget and (size := conversation.size()) > budget:
            remarks.append(f"It is still about {size:,} tokens: all that is left must stay.")
    return made, said, remarks


def undo(conversation: Conversation, name: str | None) -> tuple[Cut, str]:
    remark = _out_of_step(conversation)
    cut = Cut(undone := conversation.undo(name), undone=True)
    said = (
        f"Undid cut {cut.id} ({cut.extent}). That is back in view {when(waits=undone.waits)}, "
        "and it is not cut again automatically unless the window fills up."
    )
    return cut, _lines(said, undone.warning, remark)


def pin(conversation: Conversation, names: Sequence[str], *, pinned: bool, folder: str = "") -> tuple[Pinned, str]:
    """Take ids and paths. `folder` is where the user stands, by default the conversation's project."""
    project = conversation.header.project if conversation.header else ""
    folder = folder or project
    names = [_in_project(name, folder, project) for name in names]
    tried = conversation.pin(names, pinned=pinned, dry_run=True)
    by_id = len(set(tried).difference(*tried.files.values()))
    compacted = _news(conversation) == "compacted"
    remark = _out_of_step(conversation) if by_id or not compacted else ""
    for name, uuids in tried.files.items() if pinned else ():
        if os.path.isdir(os.path.join(folder, name)):
            raise CtxsnipError(f"Nothing was changed: {name} is a folder. Name the files in it.")
        if not (uuids or os.path.isfile(os.path.join(folder, name))):
            raise CtxsnipError(f"Nothing was changed: there is no file {name}, and the model has read none.")
    done = conversation.pin(names, pinned=pinned)
    named = [count(by_id, "message")] if by_id else []
    if not pinned:
        return done, _lines(f"Unpinned {', '.join([*named, *done.files])}.", done.warning)
    in_view = f"in view {when(waits=done.waits)}"
    said = [f"Pinned {each}: {in_view}, and only you can cut there." for each in named]
    for path, uuids in done.files.items():
        text = (
            f"{in_view}, and after each later read or edit"
            if uuids and not compacted
            else "kept in view once the model has read it"
        )
        said.append(f"Pinned {path}: its latest text is {text}.")
    return done, _lines(*said, done.warning, remark)


def _in_project(name: str, folder: str, project: str) -> str:
    """Spell out the path of a file that is here, so that it stands for no other file of that name."""
    path = os.path.abspath(os.path.join(folder, os.path.expanduser(name.removeprefix("@"))))
    is_here = project and os.path.isfile(path) and (path + os.sep).startswith(os.path.join(project, ""))
    return path if is_here or name.startswith(("~", "../")) else name.removeprefix("@")


def pause(conversation: Conversation, *, paused: bool) -> str:
    changed = conversation.pause(paused)
    if paused:
        first = "Paused." if changed else "Cuts were paused already."
        return f"{first} Until you resume, ctxsnip cuts nothing more unless the window fills up. Earlier cuts stay."
    return "Resumed. ctxsnip cuts again when that pays." if changed else "Cuts were not paused."


def _news(conversation: Conversation) -> News:
    header = conversation.header
    return news(header.client, header.conversation, conversation.last_heard()) if header else ""


def _out_of_step(conversation: Conversation) -> str:
    """The log ends with a history that the client may have left behind. Refuse, or return a remark."""
    found = _news(conversation)
    if found == "compacted":
        raise CtxsnipError(f"Nothing was changed: {COMPACTED_SINCE}. `recall` still reads it.")
    return f"But {BYPASSED}, so this has no effect until one comes through it." if found else ""


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))
