"""What the page can ask. Each call takes and returns JSON, and runs in a thread of its own."""

import threading
import time
from collections.abc import Callable

import msgspec
from cachetools import LRUCache

from ctxsnip import steering
from ctxsnip.conversation.conversation import Conversation
from ctxsnip.core.codec import Json
from ctxsnip.core.errors import CtxsnipError, NoSuchConversation
from ctxsnip.core.options import Options
from ctxsnip.reports import wording
from ctxsnip.reports.escape import printable
from ctxsnip.reports.overview import Overview
from ctxsnip.store.base import Store, key_for
from ctxsnip.ui.watching import Watched

_MOST_OPEN = 3


class Asked(msgspec.Struct, frozen=True):
    key: str = ""
    # The version that the page has. If it is still the newest, the answer is null.
    seen: str = ""
    # Rounds, or for `undo` a cut.
    names: list[str] = []
    whole: bool = False
    query: str = ""
    model: bool = False
    # The two names are the ends of a range.
    between: bool = False


class Api:
    def __init__(self, store: Store, options: Options) -> None:
        self._store, self._options = store, options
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
        if name not in _CALLS:
            raise CtxsnipError("There is no such call.")
        watched = self._watched(asked.key)
        with watched.lock:
            if not watched.refresh():
                with self._lock:
                    self._open.pop(asked.key, None)
                raise NoSuchConversation("This conversation has been deleted.")
            return _CALLS[name](watched, asked)

    def _watched(self, key: str) -> Watched:
        with self._lock:
            if key not in self._open:
                # A key becomes a file name, so it must be a plain one or one that the store has listed.
                if key != key_for(key) and all(log.key != key for log in self._store.listing()):
                    raise NoSuchConversation("There is no such conversation.")
                self._open[key] = Watched(self._store, Conversation.existing(self._store, key, self._options))
            return self._open[key]

    def _conversations(self, seen: str) -> Json | None:
        summaries, now = self._overview.summaries(), time.time()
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


def _snip(watched: Watched, asked: Asked) -> Json:
    if not asked.names:
        raise CtxsnipError("Name a round to snip.")
    names = ([], asked.names[0], asked.names[-1]) if asked.between else (asked.names, "", "")
    cut, text = steering.cut_by_hand(watched.conversation, *names)
    return _said(text, cut is not None) | {"cut": cut and cut.boundary.uuid}


_CALLS: dict[str, Callable[[Watched, Asked], object]] = {
    "outline": lambda watched, asked: None if asked.seen == watched.version else watched.outline(),
    "model": lambda watched, _: watched.model(),
    "rounds": lambda watched, asked: watched.contents(asked.names, whole=asked.whole),
    "search": lambda watched, asked: watched.search(asked.query, model=asked.model),
    "snip": _snip,
    "undo": lambda watched, asked: _said(steering.undo(watched.conversation, next(iter(asked.names), None))[1]),
    "pin": lambda watched, asked: _said(steering.pin(watched.conversation, asked.names, pinned=True)[1]),
    "unpin": lambda watched, asked: _said(steering.pin(watched.conversation, asked.names, pinned=False)[1]),
}
