"""From what a person writes to a conversation: an id, the start of one, a file, or nothing for the one at hand."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from operator import ne
from pathlib import Path
from typing import TYPE_CHECKING

from ctxsnip.core.errors import CtxsnipError, NoSuchConversation
from ctxsnip.store.base import Listing, Store, key_for, keys_for
from ctxsnip.store.files import SUFFIX, FileStore
from ctxsnip.store.relatives import LATELY

if TYPE_CHECKING:
    from ctxsnip.conversation.reader import Reader

_SHORTEST, _WHOLE, _MOST_LISTED = 8, 20, 5
# What each client tells the shells that it starts. OpenCode names no session itself, so our plugin does.
_SESSION_VARIABLES = {
    "claude": "CLAUDE_CODE_SESSION_ID",
    "codex": "CODEX_THREAD_ID",
    "opencode": "CTXSNIP_OPENCODE_SESSION",
}
# Under `run`, the plugin writes the session to a file that is named after these two.
_IN_OPENCODE, _OPENCODE_PLUGIN = "OPENCODE_PID", "CTXSNIP_OPENCODE_PLUGIN"


class NotLogged(NoSuchConversation):
    """The command runs in a client's session, and there is no log of that."""

    def __init__(self, client: str, session: str) -> None:
        super().__init__(
            f"This shell belongs to {client}'s session {session}, and there is no log of that here. "
            "`ctxsnip status` says why, and `ctxsnip sessions` lists the others, to name one."
        )
        self.client, self.session = client, session


class InDoubt(CtxsnipError):
    """A command would change one of several conversations, and nothing says which."""

    def __init__(self, logs: "list[Log]") -> None:
        super().__init__("Several conversations are in use, so nothing was changed. Name the one that you mean:")
        self.logs = logs


@dataclass(frozen=True, slots=True)
class Log:
    store: Store
    key: str
    # The path, where it was named by one.
    file: str = ""

    def read(self) -> "Reader":
        # Imported here, since a listing does without it and should start quickly.
        from ctxsnip.conversation.reader import Reader

        return Reader.existing(self.store, self.key)


def find(store: Store, name: str | None, *, to_change: bool = False) -> Log | Path:
    """Return one of ctxsnip's logs, or the path of another program's transcript. One `to_change` is never a guess."""
    if name and os.path.isfile(name):
        return _file(Path(name))
    logs = store.listing()
    keys = [log.key for log in logs]
    if name is None:
        return Log(store, _of_this_shell(keys) or _in_use(store, logs, to_change=to_change))
    found = [key for key in keys if key == key_for(name)] or [key for key in keys if name and key.startswith(name)]
    if len(found) > 1:
        some = ", ".join(found[:_MOST_LISTED]) + (", …" if len(found) > _MOST_LISTED else "")
        raise CtxsnipError(f"{name!r} starts the ids of {len(found)} conversations: {some}. Give more of it.")
    if not found and name and os.path.isdir(name):
        raise CtxsnipError(f"{name} is a folder. Name a file in it, or for a folder of logs add --store.")
    if not found:
        raise NoSuchConversation(f"{name!r} is no file, and starts no conversation's id. See `ctxsnip sessions`.")
    return Log(store, found[0])


def sessions_here() -> dict[str, str]:
    """Return the clients that this shell belongs to, each with its session if it says which."""
    named = {client: os.environ[name] for client, name in _SESSION_VARIABLES.items() if os.environ.get(name)}
    return {"opencode": _on_screen(pid)} | named if (pid := os.environ.get(_IN_OPENCODE)) else named


def _on_screen(pid: str) -> str:
    with suppress(KeyError, OSError, ValueError):
        return Path(f"{os.environ[_OPENCODE_PLUGIN]}.{pid}").read_text("utf-8")
    return ""


def _of_this_shell(keys: list[str]) -> str | None:
    """Inside a client that is its own session, and never another."""
    sessions = sessions_here()
    if len(sessions) > 1 or "" in sessions.values():
        raise CtxsnipError(
            f"This shell was started by {' and '.join(sessions)}, and nothing says which conversation is meant. "
            "Name one from `ctxsnip sessions`."
        )
    for client, session in sessions.items():
        from ctxsnip.dialects.registry import DIALECTS

        # A client that changes provider has a log for each dialect. The one that was written to last counts.
        own = set(keys_for(session, DIALECTS))
        if own.isdisjoint(keys):
            raise NotLogged(client, session)
        return next(key for key in keys if key in own)
    return None


def _in_use(store: Store, logs: list[Listing], *, to_change: bool) -> str:
    """Return the conversation last written to. Of several that were at work together, the working folder's."""
    from ctxsnip.store import relatives

    if not logs:
        raise NoSuchConversation("There are no conversations yet. Start one, as in `ctxsnip run claude`.")
    lately = [log.key for log in logs if logs[0].modified - log.modified < LATELY]
    mains = relatives.mains_of(store, lately)
    depths = {key: _depth_here(header.project) for key, header in mains.items()}
    deepest = max(depths.values(), default=0)
    meant = [key for key, depth in depths.items() if depth == deepest] or lately[:1]
    if to_change and len(meant) > 1:
        raise InDoubt([Log(store, key) for key in meant])
    return meant[0]


def _depth_here(project: str) -> int:
    """Return how deep a project's folder is if the working folder lies in it, and otherwise zero."""
    with suppress(OSError, ValueError):
        if project and Path.cwd().is_relative_to(folder := Path(project).resolve()):
            return len(folder.parts)
    return 0


def _file(path: Path) -> Log | Path:
    from ctxsnip.transcripts.opening import is_transcript

    if is_transcript(path):
        return path
    if path.suffix == ".xz":
        raise CtxsnipError(f"{path} is a compressed log. Unpack it to a {SUFFIX} file first.")
    store = FileStore(path.parent)
    return Log(store, store.adopt(path), str(path))


def short_names(keys: Iterable[str]) -> dict[str, str]:
    """Return a start of each key that names it alone. Short keys, which people chose, stay whole."""
    ordered = sorted(keys)
    needed = dict.fromkeys(ordered, _SHORTEST)
    for one, other in pairwise(ordered):
        length = next((at for at, pair in enumerate(zip(one, other, strict=False)) if ne(*pair)), len(one)) + 1
        needed[one], needed[other] = max(needed[one], length), max(_SHORTEST, length)
    return {
        key: key if len(key) <= _WHOLE else key[: length + key[:length].endswith("-")] for key, length in needed.items()
    }
