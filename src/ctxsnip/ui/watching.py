"""One conversation that is open on the page. Callers hold its lock.

The outline names every round but holds no text, and needs only the log's index. The page asks for the text of the few
rounds on screen. The model's view needs every message read once, so the page asks for that after its first paint.
"""

import threading
from collections.abc import Iterable, Iterator

from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.reader import Record, Seen
from ctxsnip.core.codec import Json, as_value
from ctxsnip.core.facts import OUTPUT, Part
from ctxsnip.core.ids import chain, short_id
from ctxsnip.reports import wording
from ctxsnip.reports.charts import Breakdown, growth_of
from ctxsnip.reports.escape import printable
from ctxsnip.reports.overview import opening
from ctxsnip.reports.scrollback import Cut, Group, Scrollback, speaker, text_of
from ctxsnip.reports.status import Status
from ctxsnip.store.base import Store

_LARGEST = 5

# A round's parts, each with its message's side and whether the model still gets it.
Parts = list[tuple[str, Part, bool]]
# Characters: at first, and when the user asks for all. A browser crawls past the second.
_START, _MOST = 2500, 1_000_000
_GIST = 160
_TELLING = ("command", "cmd", "pattern", "query", "file_path", "filePath", "path", "url", "description")


class Watched:
    def __init__(self, store: Store, conversation: Conversation) -> None:
        self._store, self.conversation, self.lock = store, conversation, threading.Lock()
        self.version = ""
        self._breakdown = Breakdown(conversation.dialect)
        self._scrollback: tuple[str, Scrollback] | None = None
        self._logged: dict[str, tuple[Group, Record]] = {}
        # The model's view as it was last sent to the page, by a key that changes with the content.
        self._seen: dict[str, list[Seen]] = {}

    def refresh(self) -> bool:
        """Return False if the log has been deleted."""
        self.version = str(version := self.conversation.version())
        return version > 0

    def _current(self) -> Scrollback:
        if self._scrollback is None or self._scrollback[0] != self.version:
            self._scrollback = self.version, Scrollback(self.conversation, branches=True)
            self._logged = {each.uuid: (group, each) for group in self._scrollback[1].groups for each in group.records}
        return self._scrollback[1]

    def outline(self) -> Json:
        scrollback = self._current()
        standing, status = scrollback.standing, Status(scrollback.standing)
        header, prompt = opening(self._store, standing.key)
        totals = status.totals
        growth = growth_of(standing, shadow=totals.is_shadow)
        places = {each.uuid: index for index, group in enumerate(scrollback.groups) for each in group.records}
        cuts = [
            _cut(cut, places) | {"round": places[group.uuid], "request": growth.first_under.get(cut.boundary.uuid)}
            for group in scrollback.groups
            for cut in group.cuts
        ]
        about = (header.project, header.client, standing.head.model, standing.key) if header else ()
        return {
            "version": self.version,
            "prompt": printable(prompt),
            "about": [printable(each) for each in about if each],
            "faults": [printable(fault) for fault in status.faults],
            "context": status.context_tokens,
            "totals": totals.as_json() | {"priced": totals.is_priced, "shadow": totals.is_shadow},
            "saving": wording.saving(totals),
            "besides": wording.besides(totals),
            "stopped": list(status.stopped.values()),
            "gain": wording.gain(totals),
            "chart": {
                "tokens": [growth.tokens, growth.tokens_without],
                "dollars": [growth.dollars, growth.dollars_without],
                "rounds": [places.get(uuid) for uuid in growth.replies],
            },
            "cuts": cuts,
            "rounds": [
                (
                    each.uuid,
                    len(each.records),
                    scrollback.tokens(*each.records),
                    each.removed_by,
                    each.pinned,
                    each.cleared,
                )
                for each in scrollback.groups
            ],
        }

    def model(self) -> Json:
        view = self.conversation.model_view()
        shares = self._breakdown.measure(view)
        groups: list[list[Seen]] = []
        for message in view.messages:
            if groups and message.round_uuid and message.round_uuid == groups[-1][-1].round_uuid:
                groups[-1].append(message)
            else:
                groups.append([message])
        self._seen, rounds, free = {}, [], []
        key = ""
        for group in groups:
            last, tokens = group[-1], sum(message.tokens for message in group)
            key = "m" + chain(last.uuid or key, f"{tokens}{[message.key for message in group]}")
            self._seen[key] = group
            rounds.append((key, last.uuid, round(tokens * view.scale), last.pinned))
            if last.may_go:
                free.append((round(sum(map(self._breakdown.removable, group)) * view.scale), last.uuid, key))
        return {
            "version": self.version,
            "window": view.window,
            "rounds": rounds,
            "breakdown": [(kind, printable(tool), tokens) for (kind, tool), tokens in shares.items()],
            "largest": [
                {"uuid": uuid, "tokens": tokens, **_first_call(part for _, part, _ in self._sent(key))}
                for tokens, uuid, key in sorted(free, reverse=True)[:_LARGEST]
            ],
        }

    def _sent(self, key: str) -> Parts:
        return [
            (message.side if message.uuid else "ctxsnip", part, True)
            for message in self._seen[key]
            for part in self.conversation.dialect.any_parts(as_value(message.payload))
        ]

    def _read(self, keys: Iterable[str]) -> Iterator[tuple[str, Parts]]:
        scrollback, keys = self._current(), list(keys)
        yield from ((key, self._sent(key)) for key in keys if key in self._seen)
        logged = [key for key in keys if key in self._logged]
        for key, (_, messages) in zip(logged, scrollback.read([self._logged[key][0] for key in logged]), strict=True):
            yield key, [(record.side, part, in_view) for record, parts in messages for part, in_view in parts]

    def _uuid(self, key: str) -> str | None:
        return self._seen[key][-1].uuid if key in self._seen else key

    def contents(self, keys: list[str], *, whole: bool) -> Json:
        found = {}
        for key, parts in self._read(keys):
            _, record = self._logged.get(self._uuid(key) or "", (None, None))
            found[key] = {
                "id": record.id if record else "",
                "time": record.timestamp if record else "",
                "speaker": speaker(parts[0][0], [part for _, part, _ in parts]) if parts else "assistant",
                "parts": [_card(*each, whole=whole) for each in parts],
            }
        return found

    def search(self, query: str, *, model: bool) -> list[str]:
        """Return the rounds that hold this text, in any case, or that have this id."""
        wanted = query.strip().lower()
        keys = list(self._seen) if model else [group.uuid for group in self._current().groups]
        return [
            key
            for key, parts in (self._read(keys) if wanted else ())
            if any(wanted in text_of(part).lower() or wanted in part.name.lower() for _, part, _ in parts)
            or ((uuid := self._uuid(key)) and wanted == short_id(uuid))
        ]


def _cut(cut: Cut, places: dict[str, int]) -> Json:
    change = cut.boundary.snip_metadata
    first = places.get(next(iter(change.cleared), ""))
    words = {"reason": change.reason, "by": cut.chooser, "summary": cut.summary}
    return cut.as_json() | {name: printable(text) for name, text in words.items()} | {"first": first}


def _card(side: str, given: Part, in_view: bool, *, whole: bool) -> Json:
    text = text_of(given)
    shown = text[: _MOST if whole else _START]
    return {
        "side": side,
        "kind": given.kind,
        "output": given.call_id == OUTPUT,
        "name": printable(given.name),
        "call": printable(given.call_id),
        "gist": _gist(given, text),
        "text": printable(shown),
        "more": len(text) - len(shown),
        "lines": text.count("\n") + (bool(text) and not text.endswith("\n")),
        "failed": given.failed,
        "inView": in_view,
    }


def _first_call(parts: Iterable[Part]) -> Json:
    call = next((each for each in parts if each.kind == "call"), Part("call", ""))
    return {"name": printable(call.name), "gist": _gist(call, text_of(call))}


def _gist(given: Part, text: str) -> str:
    """Say in a line what a call was about, or how a text begins."""
    arguments = given.arguments or {}
    telling = next((arguments[name] for name in _TELLING if isinstance(arguments.get(name), str)), text)
    return printable(" ".join(telling[: _GIST * 4].split())[:_GIST])
