"""The user's standing orders: a pause, and pinned files.

They hold for the whole log. A view belongs to one branch, so after a compaction or a rewind it must be told again. And
a pinned file is whichever rounds show it now, which changes with each read.
"""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from ctxsnip.core.branch import Round
from ctxsnip.core.entries import Change
from ctxsnip.core.view import View
from ctxsnip.engine.edits import NOTHING
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import notices
from ctxsnip.policy.actions import answers_to, is_same_file, last_part
from ctxsnip.policy.keeping import STUB

# A pin holds even in a full window, so files may never take more than this share of it.
FILES_SHARE = 0.4

Held = dict[str, tuple[str, ...]]


def follow(situation: Situation) -> Change | None:
    """Propose what brings the view into line with the orders."""
    tree, view = situation.tree, situation.view
    if not (tree.pinned_files or view.pinned_files or tree.paused != view.paused) or _user_waits(situation):
        return None
    change = same = replace(NOTHING, reason="the user's orders")
    if tree.pinned_files.keys() != view.pinned_files.keys() or _has_news(situation, tree.pinned_files):
        change = holding(view, change, showing(situation, tree.pinned_files))
    if tree.paused != view.paused:
        change = replace(change, paused=tree.paused)
    return None if change == same else change


def _user_waits(situation: Situation) -> bool:
    """An edit by hand may wait for the turn's end. Another on the same view would take its place."""
    edits = situation.tree.edits.values() if situation.open_thinking is not None else ()
    return any(edit.previous == situation.view.id and edit.snip_metadata.trigger == "user" for edit in edits)


def _has_news(situation: Situation, paths: Collection[str]) -> bool:
    if not (last := situation.last_response) or last.view != situation.view.id:
        return True
    for each in reversed(situation.branch.rounds):
        if any(_uses(situation, each, paths)):
            return True
        if each.response:
            break
    return False


def _uses(situation: Situation, each: Round, paths: Collection[str]) -> Iterator[tuple[str, str, notices.Step]]:
    """Yield the round's calls that may show or change one of these files, the last first, with their name for it."""
    names = [name.encode() if (name := last_part(path)).isascii() else b"" for path in paths]
    sources = (message.source for message in each.messages if message.facts.calls)
    if not any(not isinstance(source, bytes) or name in source for source in sources for name in names):
        return
    for step in reversed(notices.steps_of(situation, each, notices.said_in(situation, each))):
        for name in () if step.failed else dict.fromkeys((*step.action.paths, *step.action.changed)):
            yield from ((path, name, step) for path in paths if is_same_file(path, name))


def showing(situation: Situation, paths: Collection[str]) -> Held:
    """Return, by path, the messages that show each file as it is: its last whole copy, and later reads and edits.

    A copy under a shorter name may be of another file. So it is held too, but replaces nothing with a longer name.
    """
    copies: dict[str, set[str]] = {path: set() for path in paths}
    held: dict[str, list[str]] = {path: [] for path in paths}
    open_paths, later, room = set(paths), set[object](), FILES_SHARE * situation.window / situation.scale
    for each in reversed(situation.branch.rounds):
        if not open_paths:
            break
        wanted = set[str]()
        for path, name, step in list(_uses(situation, each, open_paths)):
            if any(answers_to(copy, name) for copy in copies[path]):
                continue
            action, asked = step.action, (path, step.call.name, step.call.text)
            is_full = action.kind == "edit" or len(step.text) > 3 * STUB
            if not (action.looks and asked in later):
                wanted.add(path)
            if is_full and each.tokens <= room:
                later.add(asked)
                if action.whole and (action.kind == "edit" or name in action.paths):
                    copies[path].add(name)
                    if answers_to(name, path):
                        open_paths.discard(path)
        if wanted and each.tokens <= room:
            room -= each.tokens
            for path in wanted:
                held[path][:0] = (message.uuid for message in each.messages)
    return {path: tuple(uuids) for path, uuids in held.items()}


def holding(view: View, change: Change, held: Held, asked: Collection[str] = ()) -> Change:
    """Add to a change what makes these the pinned files. What is pinned by its id stays so, whatever they do.

    What was removed comes back only for a file that is new to the view, or `asked` for again: the user may have cut it.
    """
    back = {uuid for path, uuids in held.items() if path in asked or path not in view.pinned_files for uuid in uuids}
    held = {path: tuple(each for each in uuids if each in back or not view.lacks(each)) for path, uuids in held.items()}
    before = {uuid for uuids in view.pinned_files.values() for uuid in uuids}
    by_id = (view.pinned - before).union(change.pinned_uuids).difference(change.unpinned_uuids)
    held = {path: tuple(uuid for uuid in uuids if uuid not in by_id) for path, uuids in held.items()}
    now = dict.fromkeys(uuid for uuids in held.values() for uuid in uuids)
    files: dict[str, tuple[str, ...] | None] = dict.fromkeys(sorted(view.pinned_files.keys() - held.keys()))
    files |= {path: uuids for path, uuids in held.items() if view.pinned_files.get(path) != uuids}
    going = (*change.unpinned_uuids, *sorted(before - by_id))
    return replace(
        change,
        pinned_files=files,
        pinned_uuids=(*change.pinned_uuids, *(uuid for uuid in now if uuid not in view.pinned or view.lacks(uuid))),
        unpinned_uuids=tuple(uuid for uuid in dict.fromkeys(going) if uuid not in now),
    )


def is_used(situation: Situation, path: str) -> bool:
    return any(any(_uses(situation, each, [path])) for each in reversed(situation.branch.rounds))
