"""What a tool call does, judged from its tool's role and its arguments."""

import posixpath
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from ctxsnip.core.codec import strings
from ctxsnip.core.facts import Part
from ctxsnip.core.options import ToolKind
from ctxsnip.core.tools import own_tool
from ctxsnip.policy import shell
from ctxsnip.policy.tools import Role, role_of

# A "lasting" result always stays; of a "list" or plan, which each call rewrites whole, the latest does.
Kind = Literal["look", "edit", "shell", "other", "lasting", "list", "report", "recall", "snip"]

_FILE = re.compile(r"(?<![\w.-])[\w-][\w.-]{0,80}\.[A-Za-z]\w{0,4}(?![\w(-])")
_PATCHED = re.compile(r"\*\*\* (?:Update|Add|Delete) File: ([^\n\\\"]{1,300})")
_SCRIPTED = re.compile(r'\bcmd"?\s*:\s*"((?:[^"\\]|\\.){1,2000})')
_REFERENCE = re.compile(r"(?=[^\s/]{0,50}\d|https?:)\S{4,200}")

_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path", "filename", "file")
# Beside a path, any of these is what the file is to hold.
_TEXT_KEYS = {"content", "file_text", "insert_text", "new_source", "edits", "diff"}
_TEXT_KEYS |= {"new_string", "newString", "new_str", "new_text", "newText"}
_FOLDER_KEYS = ("workdir", "cwd")
_LONGEST_TARGET, _LONGEST_SCRIPT = 100, 20_000


class Action(NamedTuple):
    tool: str
    kind: Kind
    # What it was aimed at, and what the call itself says that it is for, in a few words for a notice.
    target: str = ""
    purpose: str = ""
    # The files that it shows or edits, and the last part of each path.
    paths: tuple[str, ...] = ()
    files: frozenset[str] = frozenset()
    # The paths of the files that it changes.
    changed: tuple[str, ...] = ()
    # Addresses, tickets and the like, by which a user may have pointed to its result.
    references: frozenset[str] = frozenset()
    # It changes nothing.
    looks: bool = False
    # It shows, or writes, all of its files and not just a part.
    whole: bool = False
    patches: bool = False


def files_in(text: str) -> frozenset[str]:
    return frozenset(_FILE.findall(text))


def last_part(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def action_of(call: Part, declared: Mapping[str, ToolKind] | None = None) -> Action:
    action = _aimed(call, role_of(call.name, declared or {}))
    arguments = call.arguments or {}
    values = [value for value in arguments.values() if isinstance(value, str) and value not in action.paths]
    purpose = arguments.get("description") if action.kind in ("shell", "report") else None
    return action._replace(
        purpose=_shortened(purpose) if isinstance(purpose, str) and purpose != action.target else "",
        files=frozenset(filter(None, map(last_part, action.paths))),
        references=frozenset(filter(_REFERENCE.fullmatch, () if action.kind == "shell" else values)),
    )


def _aimed(call: Part, role: Role) -> Action:
    name, arguments = call.name, call.arguments or {}
    free = call.text if call.arguments is None else ""
    path = next((value for key in _PATH_KEYS if isinstance(value := arguments.get(key), str)), "")
    values = [value for value in arguments.values() if isinstance(value, str) and value != path]
    aim, paths = _shortened(" ".join(filter(None, [*values[:1], short_path(path)])) or free), (path,) if path else ()
    if kind := _special(name, role, free):
        return Action(name, kind, aim, looks=kind == "recall")
    command = _command(arguments.get("command") or arguments.get("cmd")) or "\n".join(_scripted(free))
    if role in ("shows", "finds", "read") or (role == "editor" and command == "view"):
        # Two tools that nobody documents may show quite different things of one path.
        whole = role != "read" and all(value in (path, "view", None) for value in arguments.values())
        paths = () if role == "finds" else paths
        return Action(name, "look", aim, paths=paths, looks=True, whole=whole and bool(paths))
    if patched := [] if path else _PATCHED.findall(free or "\n".join(strings(arguments))):
        aim = _shortened(", ".join(map(short_path, patched)))
        return Action(name, "edit", aim, paths=tuple(patched), changed=tuple(patched), patches=True)
    if path and (role != "write" or not _TEXT_KEYS.isdisjoint(arguments)):
        whole = role == "replaces" or (role == "editor" and command == "create")
        return Action(name, "edit", _shortened(short_path(path)), paths=paths, changed=paths, whole=whole)
    if commands := [] if path else shell.commands_in(command):
        action = _running(name, command, commands, next(strings([arguments.get(key) for key in _FOLDER_KEYS]), ""))
        return action if role == "shell" else action._replace(looks=False)
    return Action(name, "other", aim, paths=paths)


def _running(name: str, line: str, commands: list[shell.Command], folder: str) -> Action:
    folder = posixpath.join(folder, shell.folder(commands)).rstrip("/")
    shown = [posixpath.join(folder, path) for each in commands for path in each.shown]
    changed = [posixpath.join(folder, path) for each in commands for path in each.written]
    # A script may change any file that it names.
    if ".write" in line and not changed:
        changed = sorted(files_in(line[:_LONGEST_SCRIPT]))
    looks = all(each.only_looks for each in commands)
    where = f" (in {last_part(folder)[:_LONGEST_TARGET]})" if folder and not looks else ""
    whole = bool(shown) and all(
        each.words[0] == "cat" and each.after != "|" for each in commands[bool(shell.folder(commands)) :]
    )
    return Action(
        name,
        "shell",
        shell.shortened(commands) + where,
        paths=tuple(shown),
        changed=tuple(changed),
        looks=looks,
        whole=whole,
    )


def answers_to(path: str, name: str) -> bool:
    """A shell names files from wherever it stands, so a relative name fits any path that ends in it."""
    path, name = (posixpath.normpath(each.replace("\\", "/")) for each in (path, name))
    return path == name or path.endswith(f"/{name}")


def is_same_file(one: str, other: str) -> bool:
    return answers_to(one, other) or answers_to(other, one)


def _command(given: object) -> str:
    words = list(strings(given))
    # As in ["bash", "-lc", "make"].
    return words[2] if len(words) == 3 and words[1] in ("-c", "-lc", "-Command") else " ".join(words)


def _scripted(script: str) -> list[str]:
    """Return the commands that a script hands to a shell."""
    return [each.replace("\\n", "\n").replace('\\"', '"') for each in _SCRIPTED.findall(script)]


def _special(name: str, role: Role, script: str) -> Kind | None:
    """Return the kind of a call that steers the work rather than does it."""
    if own := own_tool(name):
        return "recall" if own == "recall" else "snip"
    if role in ("lasting", "list", "report"):
        return role
    return "list" if "tools.update_plan(" in script else None


def short_path(path: str, parts: int = 3) -> str:
    names = re.split(r"[/\\]", path)
    return path if len(names) <= parts + 1 else "…/" + "/".join(names[-parts:])


def _shortened(text: str) -> str:
    if len(text) > _LONGEST_TARGET:
        text = f"{text[: _LONGEST_TARGET - 30]}…{text[-29:]}"
    return " ".join(text.split())
