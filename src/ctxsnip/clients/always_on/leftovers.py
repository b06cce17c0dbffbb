"""Entries of an `enable` whose folder is gone: it was deleted, or the settings came from another machine.

They keep the client from working, and no record lists them. So they are known by the folder that they name.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ctxsnip.clients import claude, claude_settings
from ctxsnip.clients.always_on import hookups, off
from ctxsnip.clients.always_on.control import PORTS
from ctxsnip.clients.always_on.edits import FileChange, SettingEdit
from ctxsnip.clients.plan import Env
from ctxsnip.core.codec import strings
from ctxsnip.core.errors import CtxsnipError

_IN_FOLDER = re.compile(r"/.*/ctxsnip/(start\.sh|headers\.sh|plugin/.+)")
_ADDRESS = re.compile(r"http://127\.0\.0\.1:(?P<port>\d+)(/v1|/mcp|/to/[0-9a-f]{12}-(?P<host>.+))?")
_STARTERS = ("hooks", "plugin", "mcpServers", "mcp_servers")
_BASE_URLS = (claude_settings.BASE_URL, "openai_base_url", "base_url")


def found(client: str, folder: Path, env: Env) -> list[tuple[SettingEdit, list[FileChange]]]:
    """With no record in the folder: return for each file the edit that starts ctxsnip, and all its entries."""
    files = []
    for file, syntax in _files(client, folder, env).items():
        edit = SettingEdit(str(file), [], layout=[], syntax=syntax)
        with contextlib.suppress(CtxsnipError):  # whoever needs that file says what is wrong with it
            entries = list(_entries(edit.content(), []))
            edit.changes = [each for each in entries if each.path[0] in _STARTERS and _is_orphan(each.value, folder)]
            files.append((edit, entries))
    return files if any(edit.changes for edit, _ in files) else []


def take_out(client: str, folder: Path, env: Env) -> Iterator[str]:
    """Say what was done, and what is left for the user."""
    files = found(client, folder, env)
    said = (text for edit, _ in files for change in edit.changes for text in strings(change.value))
    ports = {*PORTS, *(int(address["port"]) for text in said if (address := _ADDRESS.fullmatch(text)))}
    for edit, entries in files:
        advice = []
        for each in entries:
            address = _ADDRESS.fullmatch(str(each.value)) if each.path[-1] in _BASE_URLS else None
            if address and address["host"]:  # with no base URL at all, its key would go to OpenAI
                advice.append(f"  Put back {each.name} yourself. It was a URL at {address['host']}.")
            elif address and int(address["port"]) in ports:
                edit.changes.append(each)
                advice.append(f"  If you had your own {each.name} there, put it back before you start {client}.")
            elif each.path == ["permissions", "allow"] and each.value in claude.TOOLS:
                edit.changes.append(each)
        edit.revert()
        if edit.changes or advice:
            yield from (f"Took {len(edit.changes)} entries of ctxsnip's out of {edit.file}.", *advice)
    if files:
        off.remove(map(str, hookups.own_places(client, folder)))
        off.clear(folder)


def _files(client: str, folder: Path, env: Env) -> dict[Path, str]:
    return {
        "claude": {folder.with_name("settings.json"): "JSON", claude_settings.global_file(env): "JSON"},
        "codex": {folder.with_name("config.toml"): "TOML", folder.with_name("hooks.json"): "JSON"},
        "opencode": {folder.with_name("tui.json"): "JSONC", folder.with_name("tui.jsonc"): "JSONC"},
    }[client]


def _entries(value: Any, path: list[str]) -> Iterator[FileChange]:
    """`enable` sets nothing deeper than three keys, and an MCP server as a whole."""
    if isinstance(value, list):
        yield from (FileChange(path, each, append=True) for each in value)
    elif isinstance(value, dict) and len(path) < 3 and path[1:] != ["ctxsnip"]:
        yield from (entry for key, each in value.items() for entry in _entries(each, [*path, key]))
    else:
        yield FileChange(path, value)


def _is_orphan(value: Any, folder: Path) -> bool:
    """Settings that two profiles share may name the other's folder, which is still there."""
    paths = []
    for text in strings(value):
        paths.append(unquote(text.removeprefix("file://")) if text.startswith("file://") else text)
        with contextlib.suppress(ValueError):
            paths += shlex.split(text)
    named = [path for path in paths if _IN_FOLDER.fullmatch(path)]
    return bool(named) and not any(os.path.exists(path) and not path.startswith(f"{folder}/") for path in named)
