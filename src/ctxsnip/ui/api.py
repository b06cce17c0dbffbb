"""What the page can ask. Each call takes and returns JSON, and runs in a thread of its own."""

import threading
import time
from collections.abc import Callable

import msgspec
from cachetools import LRUCache

from ctxsnip import steering
from ctxsnip.conversation.outcomes import Pinned, Snipped, Undone
from ctxsnip.core.codec import Json
from ctxsnip.core.errors import CtxsnipError, NoSuchConversation
from ctxsnip.core.facts import MALFORMED
from ctxsnip.core.options import Options
from ctxsnip.reports import wording
from ctxsnip.reports.escape import printable
from ctxsnip.reports.overview import Overview
from ctxsnip.store.base import Store, key_for
from ctxsnip.ui.watching import Watched

_MOST_OPEN = 3
# The page asks first where an action costs this many tokens that nobody would expect it to.
_WORTH_ASKING = 1000


class Asked(msgspec.Struct, frozen=True):
    key: str = ""
    # The version that the page has. If it is still the newest, the answer is null.
    seen: str = ""
    # Rounds, or for `undo` a cut.
    names: list[str] = []
    # Those of the rounds whose text is wanted in full.
    whole: list[str] = []
    query: str = ""
    model: bool = False
    # The two names are the ends of a range.
    between: bool = False
    # For `preview`: the call to try.
    action: str = ""


class Api:
    def __init__(self, store: Store, options: Options | Callable[[str], Options]) -> None:
        """`options` may depend on the conversation's project."""
        self._store, self._options_for = store, options if callable(options) else lambda _: options
        self._overview = Overview(store)
        self._open = LRUCache[str, Watched](_MOST_OPEN)
        self._lock = threading.Lock()

    def call(self, name: str, given: object) -> object:
        try:
            asked = msgspec.convert(given, Asked)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise CtxsnipError(f"The request is malformed: {error}.") from error
        if name == "conversations":
            return self._conversations(asked.seen)
        if name == "latest":
            return next((log.key for log in self._store.listing()), None)
        if name in _CHANGES:
            steering.refuse_if_shared(self._store, self._watched(asked.key).conversation.key)
            return self._on_watched(_CHANGES[name], asked)
        if name not in _READS:
            raise CtxsnipError("There is no such call.")
        try:
            return self._on_watched(_READS[name], asked)
        except MALFORMED:  # a line has changed since it was read. Reading the log afresh finds out which.
            self._forget(asked.key)
            return self._on_watched(_READS[name], asked)

    def _on_watched(self, work: Callable[[Watched, Asked], object], asked: Asked) -> object:
        watched = self._watched(asked.key)
        with watched.lock:
            if not watched.refresh():
                self._forget(asked.key)
                raise NoSuchConversation("This conversation has been deleted.")
            return work(watched, asked)

    def _forget(self, key: str) -> None:
        with self._lock:
            self._open.pop(key, None)

    def _watched(self, key: str) -> Watched:
        with self._lock:
            if key not in self._open:
                # A key becomes a file name, so it must be a plain one or one that the store has listed.
                if key != key_for(key) and all(log.key != key for log in self._store.listing()):
                    raise NoSuchConversation("There is no such conversation.")
                self._open[key] = Watched(self._store, steering.opened(self._store, key, self._options_for))
            return self._open[key]

    def _conversations(self, seen: str) -> Json | None:
        before = {(log.key, log.size): log for log in self._overview.logs}
        summaries, now = self._overview.summaries(), time.time()
        for log in self._overview.logs:
            if before.get((log.key, log.size), log) != log:  # it was written to and has not grown
                self._forget(log.key)
        # The minute is part of it, so that ages move on.
        version = str(hash((now // 60, *(summary.log for summary in summaries))))
        if version == seen:
            return None
        rows = [
            {
                "key": each.log.key,
                "prompt": printable(each.prompt) if each.header else "Not readable as a log",
                "project": printable(each.project_name),
                "client": printable(each.client.strip()),
                "age": wording.ago(now - each.log.modified),
                "context": each.context_tokens,
                "saving": wording.saving(each.totals),
                "gain": wording.gain(each.totals),
            }
            for each in summaries
        ]
        return {"version": version, "rows": rows, "disk": wording.disk(sum(each.log.size for each in summaries))}


def _said(text: str, done: bool = True) -> Json:
    return {"text": printable(text), "done": done}


def _wanted(asked: Asked) -> tuple[list[str], str, str]:
    """Return the ids to snip, and the ends of the range."""
    if not asked.names:
        raise CtxsnipError("Name a round to snip.")
    return ([], asked.names[0], asked.names[-1]) if asked.between else (asked.names, "", "")


def _preview(watched: Watched, asked: Asked) -> Json:
    """Say what an action would do to the context, and whether that is a reason to ask first."""
    conversation, cuts = watched.conversation, asked.action == "snip"
    done: Snipped | Undone | Pinned
    if cuts:
        ids, start, end = _wanted(asked)
        done = conversation.snip(start, end, ids, dry_run=True)
    elif asked.action == "undo":
        done = conversation.undo(next(iter(asked.names), None), dry_run=True)
    else:
        done = conversation.pin(asked.names, pinned=asked.action == "pin", dry_run=True)
    thinking, freed = done.thinking_dropped, done.tokens_freed
    return {"thinking": thinking, "freed": freed, "ask": max(thinking, -freed if cuts else freed) >= _WORTH_ASKING}


def _snip(watched: Watched, asked: Asked) -> Json:
    cut, text = steering.cut_by_hand(watched.conversation, *_wanted(asked))
    return _said(text, cut is not None) | {"cut": cut and cut.boundary.uuid}


_READS: dict[str, Callable[[Watched, Asked], object]] = {
    "outline": lambda watched, asked: None if asked.seen == watched.version else watched.outline(),
    "model": lambda watched, _: watched.model(),
    "rounds": lambda watched, asked: watched.contents(asked.names, model=asked.model, whole=asked.whole),
    "search": lambda watched, asked: watched.search(asked.query, model=asked.model),
    "preview": _preview,
}
_CHANGES: dict[str, Callable[[Watched, Asked], object]] = {
    "snip": _snip,
    "undo": lambda watched, asked: _said(steering.undo(watched.conversation, next(iter(asked.names), None))[1]),
    "pin": lambda watched, asked: _said(steering.pin(watched.conversation, asked.names, pinned=True)[1]),
    "unpin": lambda watched, asked: _said(steering.pin(watched.conversation, asked.names, pinned=False)[1]),
}
