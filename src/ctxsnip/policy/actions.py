"""What a tool call does, judged from its name and arguments alone, whatever the agent."""

import re
from typing import Literal, NamedTuple

from ctxsnip.core.codec import strings
from ctxsnip.core.facts import Part
from ctxsnip.core.tools import own_tool

# A "lasting" result always stays; of a "list" or plan, which each call rewrites whole, the latest does.
Kind = Literal["look", "edit", "shell", "other", "lasting", "list", "report", "recall", "snip"]

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FILE = re.compile(r"(?<![\w.-])[\w-][\w.-]{0,80}\.[A-Za-z]\w{0,4}(?![\w(-])")
_PATCHED = re.compile(r"\*\*\* (?:Update|Add|Delete) File: ([^\n\\\"]{1,300})")
_SCRIPTED = re.compile(r'\bcmd"?\s*:\s*"((?:[^"\\]|\\.){1,2000})')
_CHANGE_FOLDER = re.compile(r"^cd \S+ *(?:&&|;|\n)\s*")
_SHOWS_FILE = re.compile(r"(?:^|[;&\n] *)(?:cat|sed|nl|head|tail|Get-Content) ")
_REFERENCE = re.compile(r"(?=[^\s/]{0,50}\d|https?:)\S{4,200}")

_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path", "filename", "file")
_LOOKS = {"read", "view", "grep", "glob", "search", "find", "list", "ls", "get", "fetch", "cat", "show", "lookup"}
_EDITS = {"edit", "editor", "write", "create", "replace", "insert", "patch"}
_CHANGES = _EDITS | {"update", "delete", "remove", "set", "send", "add", "cancel", "mark", "and", "or"}
_LONGEST_TARGET = 100


class Action(NamedTuple):
    tool: str
    kind: Kind
    # What it was aimed at, in a few words for a notice.
    target: str
    # The last part of each path in it.
    files: frozenset[str]
    # Addresses, tickets and the like, by which a user may have pointed to its result.
    references: frozenset[str]
    # It edits by patch. Such agents seldom read a file again first.
    patches: bool


def files_in(text: str) -> frozenset[str]:
    return frozenset(_FILE.findall(text))


def action_of(call: Part) -> Action:
    arguments = call.arguments or {}
    free = call.text if call.arguments is None else ""
    words = {word.lower() for word in _WORD.findall(call.name.rpartition("__")[2])}
    path = next((value for key in _PATH_KEYS if isinstance(value := arguments.get(key), str)), "")
    command = " ".join(strings(arguments.get("command") or arguments.get("cmd")))
    command = command or "; ".join(_SCRIPTED.findall(free))
    patched = _PATCHED.findall(free or "\n".join(strings(arguments))) if not path else []
    values = [value for value in arguments.values() if isinstance(value, str) and value != path]

    kind = _special(call.name, words, free)
    aim = " ".join(filter(None, [*values[:1], _short_path(path)])) or free
    if kind:
        paths = path
    elif patched:
        kind, paths, aim = "edit", " ".join(patched), ", ".join(map(_short_path, patched))
    elif path and words & _EDITS and command != "view":
        kind, paths, aim = "edit", path, _short_path(path)
    elif command and not path:
        kind, aim = "shell", _CHANGE_FOLDER.sub("", command.strip())
        paths = aim[:400] if _SHOWS_FILE.search(aim) else ""
    else:
        looks = (words & _LOOKS and not words & _CHANGES) or command == "view"
        kind, paths = "look" if looks else "other", path
    last_part = re.split(r"[/\\]", path)[-1]
    files = files_in(paths) if not path else frozenset([last_part] if "." in last_part or kind == "edit" else [])
    references = frozenset(value for value in values if _REFERENCE.fullmatch(value) and kind != "shell")
    return Action(call.name, kind, _shortened(aim), files, references, bool(patched))


def _special(name: str, words: set[str], script: str) -> Kind | None:
    """Return the kind of a call that steers the work rather than does it."""
    if own := own_tool(name):
        return "recall" if own == "recall" else "snip"
    if words & {"todo", "todos", "todowrite", "plan"} or "tools.update_plan(" in script:
        return "lasting" if words & {"add", "create", "complete"} else "list"
    if words & {"skill", "question", "ask", "human"} or words >= {"user", "input"}:
        return "lasting"
    if words & {"task", "tasks"} and words & {"create", "update", "list", "get"}:
        return "lasting"
    return "report" if words & {"agent", "subagent", "task", "delegate"} or name == "wait" else None


def _short_path(path: str) -> str:
    parts = re.split(r"[/\\]", path)
    return path if len(parts) <= 4 else "…/" + "/".join(parts[-3:])


def _shortened(text: str) -> str:
    """Keep both ends: a command line often does its real work last."""
    if len(text) > _LONGEST_TARGET:
        text = f"{text[: _LONGEST_TARGET - 30]}…{text[-29:]}"
    return " ".join(text.split())
