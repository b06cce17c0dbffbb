"""What a user does by hand. Each function gives a decision, which may or may not be logged, and what it comes to."""

import re
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from ctxsnip.conversation.outcomes import Outlook, Pinned, Snipped, Taken, Undone, warning
from ctxsnip.core.branch import Message
from ctxsnip.core.entries import Boundary, Change
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.facts import BYTES_PER_TOKEN
from ctxsnip.core.ids import short_id
from ctxsnip.core.tools import Wanted, read_ids
from ctxsnip.engine import ladder, snip as snipping
from ctxsnip.engine.edits import NOTHING
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import notices, orders, planner
from ctxsnip.policy.actions import is_same_file
from ctxsnip.policy.climbing import climb
from ctxsnip.policy.decision import Decision
from ctxsnip.policy.default import SWITCHED_OFF

# No id has a slash or a dot, though a range may be written with two.
_PATH = re.compile(r"[/\\]|(?<!\.)\.[^.\s]")
COMPACTED_SINCE = "the client has compacted the conversation since, and its summary stands for all that came before"


def snip(made: Decision, wanted: Wanted) -> tuple[Decision, Snipped]:
    selection = snipping.select(made.situation, wanted, "user")
    change = selection.change("user", "the user asked for it")
    tokens = snipping.tokens_of(made.situation, change)
    before, made = made, made.then(change if change.removed_uuids or change.cleared else None)
    if made.edits and not ((done := made.edits[0].snip_metadata).removed_uuids or done.cleared):
        why = "All of it has to stay, such as a result that holds the notice of an earlier cut."
        return before, Snipped(None, f"Nothing was snipped.\n{why}", (why,))
    waits = _waits(made)
    lines = snipping.explain(made.situation, selection, change, tokens, when(waits=waits)).splitlines()
    lines += filter(None, (warning(edit.snip_metadata, cuts=True) for edit in made.edits))
    return made, Snipped(_boundary(made), "\n".join(lines), tuple(lines[1:]), waits)


def tidy(made: Decision, budget: int | None) -> tuple[Decision, Boundary | None]:
    made = planner.to_budget(made, budget)
    return made, _boundary(made)


def taken(now: Situation, cuts: Sequence[Boundary]) -> list[Taken]:
    """The cuts are in force already."""
    removed = {uuid for cut in cuts for uuid in cut.snip_metadata.removed_uuids}
    cleared: dict[str, set[str]] = {}
    for uuid, texts in (each for cut in cuts for each in cut.snip_metadata.cleared.items()):
        cleared.setdefault(uuid, set()).update(texts)
    rounds: dict[Message, list[Message]] = {}
    for message in (each for each in now.branch.messages if each.uuid in removed or each.uuid in cleared):
        rounds.setdefault(message.rounds[0].named_by if message.rounds else message, []).append(message)

    def tokens(message: Message) -> int:
        sizes, own = message.clearable(), cleared.get(message.uuid, set())
        if message.uuid not in removed:
            return sum(sizes.get(call_id, 0) for call_id in own)
        # Of a result that an earlier cut cleared, only its placeholder is left to go.
        earlier = [each for each in now.view.cleared.get(message.uuid, {}).items() if each[0] not in own]
        return message.facts.tokens - sum(sizes.get(key, 0) - len(text) // BYTES_PER_TOKEN for key, text in earlier)

    def what(message: Message) -> str:
        if not message.rounds:
            return "your prompt" if message.facts.typed and message.uuid in removed else "tool output"
        steps = notices.steps_of(now, message.rounds[0], notices.said_in(now, message.rounds[0]))
        return "; ".join(f"{step.action.tool} {step.action.target}".strip() for step in steps) or "a reply"

    return [
        Taken(
            short_id(name.uuid), messages[0].uuid in removed, round(now.scale * sum(map(tokens, messages))), what(name)
        )
        for name, messages in rounds.items()
    ]


def undo(made: Decision, name: str | None) -> tuple[Decision, Undone]:
    cut = _cut_named(made.situation, name)
    made = _if_it_fits(made, replace(_by_user("the user undid a cut"), undoes=(cut.uuid,)))
    done = made.edits[0].snip_metadata
    return made, Undone(
        **{name: value for name, value in asdict(cut).items() if name in Boundary.__struct_fields__},
        thinking_dropped=done.thinking_dropped,
        warning=warning(done, cuts=False),
        tokens_freed=done.tokens_freed,
        waits=_waits(made),
    )


def _cut_named(situation: Situation, name: str | None) -> Boundary:
    """A cut whose messages the client no longer sends has nothing to bring back."""
    tree, messages = situation.tree, situation.branch.by_uuid

    def named(cuts: Sequence[Boundary]) -> Sequence[Boundary]:
        return [cut for cut in cuts if cut.uuid.startswith(name) or short_id(cut.uuid) == name] if name else cuts[-1:]

    def touched(cut: Boundary) -> list[str]:
        return [*cut.snip_metadata.removed_uuids, *cut.snip_metadata.cleared, *cut.snip_metadata.notes]

    in_force = tree.boundaries(situation.view.id)
    found = named([cut for cut in in_force if not messages.keys().isdisjoint(touched(cut))])
    if len(found) == 1:
        return found[0]
    if found:
        raise CtxsnipError(f"{name!r} names more than one cut.")
    earlier = {node.uuid for node in tree.ancestors(tree.tip)[0]}
    cuts = [edit for edit in tree.edits.values() if isinstance(edit, Boundary)]
    if named([cut for cut in cuts if not earlier.isdisjoint(touched(cut))]):
        raise CtxsnipError(f"Nothing was undone: {COMPACTED_SINCE}. `recall` still reads it.")
    # All that it took has been rewound since. It is still listed, so it can still be undone by its name.
    if name and len(found := named(in_force)) == 1:
        return found[0]
    raise CtxsnipError(f"{name!r} names no cut that is in force." if name else "There is no cut to undo.")


def pin(made: Decision, names: Sequence[str], *, pinned: bool) -> tuple[Decision, Pinned]:
    now = made.situation
    paths = [name for name in names if _is_path(now, name)]
    uuids = _whole_rounds(now, read_ids([name for name in names if name not in paths]))
    if not (uuids or paths):
        raise CtxsnipError("Name at least one message or file.")
    if pinned:
        change = replace(_by_user("the user pinned it"), pinned_uuids=uuids)
        held = orders.showing(now, dict.fromkeys([*now.tree.pinned_files, *paths]))
        files = {path: held[path] for path in paths}
        if large := [path for path in paths if not held[path] and orders.is_used(now, path)]:
            room = f"{orders.FILES_SHARE:.0%} of the window"
            raise CtxsnipError(f"Nothing was changed: with {large[0]}, pinned files would take over {room}.")
        made = _if_it_fits(made, orders.holding(now.view, change, held, paths))
    else:
        files = {path: now.view.pinned_files.get(path, ()) for name in paths for path in _pinned_as(now, name)}
        held = orders.showing(now, [path for path in now.tree.pinned_files if path not in files])
        if still := [path for path, own in held.items() if not set(own).isdisjoint(set(uuids) & _for_files(now))]:
            raise CtxsnipError(f"Nothing was changed: that is pinned because it shows {still[0]}. Unpin the file.")
        change = orders.holding(now.view, replace(_by_user("the user unpinned it"), unpinned_uuids=uuids), held)
        made = made.then(replace(change, pinned_files=change.pinned_files | dict.fromkeys(files)))
    touched = dict.fromkeys([*uuids, *(uuid for each in files.values() for uuid in each)])
    return made, Pinned(touched, made.edits[0].snip_metadata, files, waits=_waits(made))


def _for_files(situation: Situation) -> set[str]:
    return {uuid for uuids in situation.view.pinned_files.values() for uuid in uuids}


def _is_path(situation: Situation, name: str) -> bool:
    """A bare name, such as Makefile, is a file only if the conversation knows one and no message of that name."""
    if _PATH.search(name):
        return True
    if len(read_ids(name)) != 1 or not isinstance(snipping.Ids(situation).find(read_ids(name)[0], visible=False), str):
        return False
    return any(is_same_file(name, path) for path in situation.tree.pinned_files) or orders.is_used(situation, name)


def _pinned_as(situation: Situation, name: str) -> list[str]:
    paths = situation.tree.pinned_files
    if found := [name] if name in paths else [path for path in paths if is_same_file(name, path)]:
        return found
    raise CtxsnipError(f"Nothing was changed: {name} is not pinned.")


def _whole_rounds(situation: Situation, names: Sequence[str]) -> tuple[str, ...]:
    ids, uuids = snipping.Ids(situation), list[str]()
    for name in names:
        if isinstance(message := ids.find(name, visible=False), str):
            raise CtxsnipError(f"Nothing was changed: {message}.")
        uuids += [each.uuid for each in (message.rounds[0].messages if message.rounds else [message])]
    return tuple(dict.fromkeys(uuids))


def pause(made: Decision, *, paused: bool) -> tuple[Decision, bool]:
    if made.situation.tree.paused == paused:
        return made, False
    return made.then(replace(_by_user("the user paused cuts" if paused else "the user resumed"), paused=paused)), True


def outlook(made: Decision) -> Outlook:
    now = made.situation
    change, _ = made.planning.policy.stale(now, None) if now.can_recall else (None, None)
    stale = made.then(change).edits[0].snip_metadata if change else NOTHING
    return Outlook(
        size=now.size,
        window=now.window,
        stale_tokens=max(0, stale.tokens_freed - stale.thinking_dropped),
        pending_tokens=sum(each.tokens for each in now.pending),
        paused=now.tree.paused,
        pinned_files=tuple(now.tree.pinned_files),
        full=now.is_full(),
        why=_why_no_cut(made),
    )


def _why_no_cut(made: Decision) -> str:
    """The proxy's options are not known to a command, so the memo of its last request stands in for them."""
    now = made.situation
    if now.last_response is None:
        return "no response has been logged yet"
    memo = next((each.memo for each in now.responses() if each.memo), {})
    why = str(memo.get("why") or "no cut has paid yet")
    if not {"auto", "everything"}.isdisjoint(now.view.refused):
        return "the provider refused a changed request, so ctxsnip makes no cut of its own for now"
    if now.options.shadow or now.last_response.tally.get("wouldSave"):
        return "shadow mode changes nothing"
    if not now.options.auto or why == SWITCHED_OFF:
        return SWITCHED_OFF
    if now.is_full():
        if climb(made).edits:
            return "the window is full, and the next request will cut what it can"
        return "the window is full, and all that is left is the newest rounds, your own words, or pinned or kept"
    if now.tree.paused:
        return "cuts are paused"
    if not now.can_recall:
        return "the client declares no recall tool, so only exact repeats are cut"
    if now.waits_for_turn:
        return "the model's thinking must stay as it is until this turn has ended"
    # Its figure is older than the outlook's own.
    return f"at the last look, {why}" if any(map(str.isdigit, why)) else why


def when(*, waits: bool) -> str:
    return "once this turn has ended" if waits else "from the next request on"


def _waits(made: Decision) -> bool:
    return made.situation.open_thinking is not None


def _if_it_fits(before: Decision, change: Change) -> Decision:
    """Raises where what comes back would leave no room for a reply, even with all else that may go gone."""
    made = before.then(change)
    now = made.situation
    if now.size > before.situation.size and now.is_full():
        spare = ladder.microcompact(now, ladder.expendable(now)) if now.is_automatic else None
        if made.then(spare).situation.is_full():
            raise CtxsnipError(
                f"Nothing was changed: with that back in view, the prompt would be about {now.size:,} tokens, too many "
                f"for a window of {now.window:,}. The text is still in the log, to show and to recall."
            )
    return made


def _boundary(made: Decision) -> Boundary | None:
    return next((edit for edit in made.edits if isinstance(edit, Boundary)), None)


def _by_user(reason: str) -> Change:
    return replace(NOTHING, trigger="user", reason=reason)
