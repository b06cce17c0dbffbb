"""A session as `opencode import` reads it. OpenCode stores one form for every provider, so it is built from parts."""

import secrets
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from ctxsnip.core.codec import Json, loads
from ctxsnip.core.facts import MALFORMED, Part
from ctxsnip.dialects.base import Dialect

# The last usage sizes the context on resume: the real one would set off a compaction at once.
_NO_USAGE = {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}
_LOW_BITS, _A_MILLISECOND = (1 << 48) - 1, 4096
_ASK_SECONDS = 60


class Original(NamedTuple):
    """What only OpenCode knows of a session. A guessed provider might be sent a conversation that it never had."""

    model: Json
    agent: str = "build"
    info: Json = {}  # noqa: RUF012


def original(session: str, folder: str) -> Original | None:
    """Ask OpenCode. Its answer goes to a file, since it may exit before a pipe has taken all of it."""
    command, nothing = ["opencode", "--pure", "export", session], subprocess.DEVNULL
    with suppress(OSError, subprocess.SubprocessError, *MALFORMED), tempfile.TemporaryFile() as file:
        subprocess.run(
            command, cwd=folder, stdin=nothing, stdout=file, stderr=nothing, timeout=_ASK_SECONDS, check=True
        )
        file.seek(0)
        saved = loads(file.read())
        last = [each["info"] for each in saved["messages"] if each["info"]["role"] == "user"][-1]
        kept = {name: value for name, value in saved["info"].items() if name in ("title", "version", "permission")}
        return Original(last["model"], last["agent"], kept)
    return None


def new_session_id(now: float) -> str:
    return _id("ses", ~(int(now * 1000) * _A_MILLISECOND))


def _id(kind: str, order: int) -> str:
    """OpenCode orders by id, which begins with the time."""
    return f"{kind}_{order & _LOW_BITS:012x}{secrets.token_hex(7)}"


class OpenCodeSession:
    def __init__(self, session_id: str, folder: str, was: Original, now: float) -> None:
        self._id, self._folder, self._was, self._now = session_id, folder, was, int(now * 1000)
        # From a little earlier, so that all of it comes before the next prompt.
        self._order = count((self._now - 1000) * _A_MILLISECOND)
        self._messages: list[Json] = []
        self._calls: dict[str, Json] = {}
        self._prompt = ""

    def written(self, dialect: Dialect, messages: Iterable[tuple[Json, bool]]) -> Json:
        """Each message comes with whether ctxsnip added it. OpenCode sends its own system prompt again."""
        role = ""
        for message, added in messages:
            side = dialect.describe(message).side
            role = "" if side == "user" else role
            for part in dialect.any_parts(message) if side != "system" else ():
                if part.kind != "call" and part.call_id in self._calls:
                    self._answer(self._calls[part.call_id], part)
                    role = ""
                elif shown := self._shown(part, is_ours=added and side == "user"):
                    if role != side:
                        self._begin(role := side)
                    self._add(shown)
        info = {"id": self._id, "slug": "exported", "projectID": "global", "directory": self._folder}
        info |= {"title": "Exported by ctxsnip", "version": "0"} | self._was.info
        return {"info": info | {"time": {"created": self._now, "updated": self._now}}, "messages": self._messages}

    def _begin(self, role: str) -> None:
        name, was = _id("msg", next(self._order)), self._was
        info: Json = {"id": name, "sessionID": self._id, "role": role, "agent": was.agent}
        if role == "user":
            self._prompt = name
            info |= {"time": {"created": self._now}, "model": was.model}
        else:
            info |= {"time": {"created": self._now, "completed": self._now}, "parentID": self._prompt or name}
            info |= {"providerID": was.model["providerID"], "modelID": was.model["modelID"], "mode": was.agent}
            info |= {"path": {"cwd": self._folder, "root": self._folder}}
            info |= {"cost": 0, "tokens": _NO_USAGE, "finish": "stop"}
        self._messages.append({"info": info, "parts": []})

    def _shown(self, part: Part, *, is_ours: bool) -> Json | None:
        if part.kind == "call":
            state: Json = {"input": part.arguments or {}, "time": {"start": self._now, "end": self._now}}
            self._calls[part.call_id] = state = state | {"status": "error", "error": "The call has no result."}
            return {"type": "tool", "tool": part.name, "callID": part.call_id, "state": state}
        if part.kind == "media":
            return _file(part)
        if part.kind in ("text", "instructions") and part.text:
            # What is synthetic is sent to the model, but not shown as something that was typed.
            return {"type": "text", "text": part.text, "synthetic": is_ours or part.kind == "instructions"}
        return None

    def _add(self, part: Json) -> None:
        self._messages[-1]["parts"].append(self._placed(part))

    def _placed(self, part: Json) -> Json:
        message = self._messages[-1]["info"]["id"]
        return part | {"id": _id("prt", next(self._order)), "sessionID": self._id, "messageID": message}

    def _answer(self, state: Json, part: Part) -> None:
        if part.kind == "media" and "output" in state:
            state.setdefault("attachments", []).append(self._placed(_file(part)))
        elif part.kind == "result" and part.failed:
            state["error"] = part.text
        elif part.kind == "result":
            state.pop("error", None)
            state |= {"status": "completed", "output": part.text, "title": "", "metadata": {}}


def _file(part: Part) -> Json:
    return {"type": "file", "mime": part.name, "url": f"data:{part.name};base64,{part.text}"}
