"""`/ctxsnip` inside a client, with the status line and the line for each new cut. The words are `steering`'s."""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from ctxsnip import steering
from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.pool import Pool
from ctxsnip.core.entries import timestamp
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.reports.escape import printable
from ctxsnip.reports.lookup import short_names
from ctxsnip.reports.scrollback import Cut
from ctxsnip.reports.wording import count, tokens
from ctxsnip.store.base import keys_for

_MOST_SESSIONS, _MOST_CUTS = 1000, 10
_FRESH_SECONDS = 300
_DRY_RUN = {"--dry-run", "-n"}
_NOT_BEGUN = "This conversation has not passed through ctxsnip yet."
# Quotes hold a path with spaces together. Nothing else is special, so that a backslash or an apostrophe stays.
_WORD = re.compile(r"""@?"([^"]+)"(?!\S)|'([^']+)'(?!\S)|(\S+)""")


class Asked(msgspec.Struct, frozen=True):
    client: str
    # The client's name for the conversation in the window that asks.
    session: str
    folder: str = ""
    # What was typed after `/ctxsnip`. None for a glance.
    command: str | None = None
    # Whether the plugin is to show the proxy's warnings, since nothing else of ours speaks in that window.
    warns: bool = False


class Answer(msgspec.Struct, frozen=True):
    conversation: str
    status: str
    # A line for each cut that this window has not been told of, and where it `warns` for each new warning.
    news: list[str]
    text: str = ""


class _Command(NamedTuple):
    usage: str
    purpose: str
    # From the conversation, the words that follow and the user's folder.
    run: Callable[[Conversation, list[str], str], str]
    words: range = range(1)


def _snip(conversation: Conversation, words: list[str], _folder: str) -> str:
    act = steering.cut_by_hand if _DRY_RUN.isdisjoint(words) else steering.preview
    match ids := [word for word in words if word not in _DRY_RUN]:
        case [] | ["--auto"]:
            return act(conversation, [], auto=True)[-1]
        case ["--from", start, "--to", end] | ["--to", end, "--from", start]:
            return act(conversation, [], start, end)[-1]
    if any(word.startswith("-") for word in ids):
        raise CtxsnipError("Nothing was done. Give ids, or --from ID --to ID, or neither.")
    return act(conversation, ids)[-1]


def _cuts(conversation: Conversation, _words: list[str], _folder: str) -> str:
    lines = steering.cuts(conversation).splitlines()
    if len(lines) > _MOST_CUTS:
        return "\n".join([f"its last {_MOST_CUTS} cuts. `ctxsnip cuts` lists all {len(lines)}.", *lines[-_MOST_CUTS:]])
    return "\n".join([count(len(lines), "cut"), *lines] if len(lines) > 1 else lines)


def _undo(conversation: Conversation, words: list[str], _folder: str) -> str:
    return steering.undo(conversation, next(iter(words), None))[1]


def _pin(pinned: bool) -> Callable[[Conversation, list[str], str], str]:
    return lambda conversation, words, folder: steering.pin(conversation, words, pinned=pinned, folder=folder)[1]


_ANY, _SOME = range(1000), range(1, 1000)
_COMMANDS = {
    "status": _Command("", "the context's size, the saving, and what is stale", lambda c, *_: steering.status(c)),
    "cuts": _Command("", "list the cuts", _cuts),
    "undo": _Command("[CUT]", "take back a cut, by default the last", _undo, range(2)),
    "pin": _Command("PATH|ID...", "keep a file or a round in view", _pin(True), _SOME),
    "unpin": _Command("PATH|ID...", "let it be cut again", _pin(False), _SOME),
    "snip": _Command("[ID...]", "cut all that is stale, or these. -n previews", _snip, _ANY),
    "pause": _Command("", "make no more cuts for now", lambda c, *_: steering.pause(c, paused=True)),
    "resume": _Command("", "cut again", lambda c, *_: steering.pause(c, paused=False)),
}


class Slash:
    def __init__(self, pool: Pool, started: float) -> None:
        self._pool, self._lock = pool, threading.Lock()
        # By session: the cuts that its window knows of.
        self._told = LRUCache[str, set[str]](_MOST_SESSIONS)
        self._warned, self._started = 0, started

    def answer(self, body: bytes) -> Answer:
        try:
            asked = msgspec.json.decode(body, type=Asked)
        except (ValueError, RecursionError) as error:
            raise CtxsnipError(f"The request is malformed: {error}.") from error
        conversation = self._find(asked)
        status, news = self._glance(asked, conversation)
        key = conversation.key if conversation else ""
        if asked.command is None:
            return Answer(key, status, news)
        text = self._run(asked, conversation)
        # A cut that the command made is in its answer already.
        return Answer(key, self._glance(asked, conversation)[0], news, printable(text))

    def _find(self, asked: Asked) -> Conversation | None:
        """A client that changes provider has a log for each dialect. The one that was answered last counts."""
        if not asked.session:
            return None
        pool, name = self._pool, asked.session
        found = [held for dialect in DIALECTS.values() if (held := pool.held(name, dialect))]
        if not found:  # resumed, and no request has come yet
            project = pool.setup.project_of(asked.client, name) or pool.setup.project or asked.folder
            setup = replace(pool.setup, client=asked.client, project=project)
            keys = keys_for(name, DIALECTS)
            opened = (Conversation.open(pool.store, key, DIALECTS["anthropic"], setup) for key in keys)
            found = [pool.touch(each) for each in opened if each.header]
        found = [each for each in found if each.header]
        return max(found, key=_last_answered) if len(found) > 1 else next(iter(found), None)

    def _glance(self, asked: Asked, conversation: Conversation | None) -> tuple[str, list[str]]:
        status = steering.status_of(conversation, weighed=False) if conversation else None
        cuts = {cut.boundary.uuid: cut for cut in status.cuts} if status else {}
        with self._lock:
            # What was cut before the window opened is no news. Its first glance here may come just after a cut, though.
            since = timestamp(max(self._started, self._pool.setup.clock() - _FRESH_SECONDS))
            old = {uuid for uuid, cut in cuts.items() if cut.boundary.timestamp <= since}
            told = self._told.setdefault(asked.session, old)
            news = [_news(cut) for uuid, cut in cuts.items() if uuid not in told]
            told.update(cuts)
            if asked.warns:
                warnings = self._pool.warnings[self._warned :]
                self._warned += len(warnings)
                news += [printable(f"warning: {each}") for each in warnings]
        return printable(" ".join(status.line(time.time(), brief=True).split())) if status else "no requests yet", news

    def _run(self, asked: Asked, held: Conversation | None) -> str:
        name, *words = ["".join(found) for found in _WORD.findall(asked.command or "")] or ["status"]
        prefix = "//ctxsnip" if asked.client == "codex" else "/ctxsnip"
        if (command := _COMMANDS.get(name)) is None:
            opening = "These act on this conversation only." if name == "help" else f"There is no command {name!r}."
            return "\n".join([opening, *(_usage(prefix, each) for each in _COMMANDS)])
        # Somebody who adds --remove must not have it taken for a name.
        has_flag = name != "snip" and any(word.startswith("--") for word in words)
        if has_flag or len(words) not in command.words:
            return f"Nothing was done. It goes like this:\n{_usage(prefix, name)}"
        if held is None or held.header is None:
            return _NOT_BEGUN if name in ("status", "cuts") else f"Nothing was done. {_NOT_BEGUN}"
        store, setup = self._pool.store, self._pool.setup
        try:
            # From the log, as the page does: the pool's copy may stand at an aside.
            options = setup.options_for(held.header.project) if setup.options_for else setup.options
            conversation = Conversation.existing(store, held.key, options)
            said = command.run(conversation, words, asked.folder)
        except CtxsnipError as error:
            said = str(error)
        short = short_names(log.key for log in store.listing()).get(held.key, held.key)
        return f"conversation {short}: {said}"


def _last_answered(conversation: Conversation) -> str:
    return max((each.timestamp for each in conversation.standing().responses), default="")


def _news(cut: Cut) -> str:
    """It has to fit a row, so the reason is left to `ctxsnip cuts`."""
    freed = tokens(max(0, cut.boundary.snip_metadata.tokens_freed))
    return printable(f"cut {cut.id}: {cut.extent}, {freed} tokens freed, by {cut.chooser}")


def _usage(prefix: str, name: str) -> str:
    command = _COMMANDS[name]
    return f"{f'{prefix} {name} {command.usage}':<28} {command.purpose}"
