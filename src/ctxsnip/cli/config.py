"""ctxsnip config"""

import json
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from ctxsnip.cli.options import json_option, proxy_options, settings
from ctxsnip.cli.terminal import aligned, examples, one_line, print_json, say
from ctxsnip.clients.always_on.record import CLIENTS, Installed, folder_of
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import Key, Options
from ctxsnip.settings.files import PROJECT_FILE
from ctxsnip.settings.layers import NAMES, in_force

if TYPE_CHECKING:
    from ctxsnip.proxy.config import ProxyConfig

_SERVE_ONLY = ". Only `serve` takes it from a file or a variable"
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_ADDRESS = re.compile(r"\s*([\w+]+://)(?:.*@)?([^/?#]*)(.*)", re.DOTALL)


@click.command(
    epilog=examples(
        ("ctxsnip config", "every setting here, and where it comes from"),
        ("ctxsnip config --budget 120k", "the same with a flag on top"),
    )
)
@json_option
@proxy_options
def config(config: "ProxyConfig", as_json: bool) -> None:
    """Show each setting and where it comes from.

    Flags count first, then CTXSNIP_ variables, then the project's .ctxsnip.toml, then your own file.
    """
    chosen, defaults = settings(), Options()
    rows = list(in_force(chosen.layers(config.project)))
    unset = (name for name in NAMES if all(key[0] != name for key, _, _ in rows))
    rows += [((name,), getattr(defaults, name, getattr(config, name, None)), "default") for name in unset]
    rows = [
        (key, _safe(key, value), source) for key, value, source in sorted(rows, key=lambda row: NAMES.index(row[0][0]))
    ]
    own, project = chosen.user_file, chosen.project_file(config.project)
    enabled = _flags_of_enable()
    if as_json:
        listed = [{"key": key, "value": value, "from": source} for key, value, source in rows]
        print_json({"user_file": own, "project_file": project, "settings": listed, "enable_flags": enabled})
        return
    say(f"Your file: {own}{'' if os.path.exists(own) else ' (not there yet)'}")
    say(f"The project's file: {project or f'{os.path.join(config.project, PROJECT_FILE)} (not there yet)'}\n")
    notes = (source + (_SERVE_ONLY if key == ("upstream",) and value else "") for key, value, source in rows)
    lines = ([_as_toml(key, value), f"# {note}"] for (key, value, _), note in zip(rows, notes, strict=True))
    for cells in aligned([list(map(one_line, line)) for line in lines]):
        say("  ".join(cells).rstrip())
    for client, flags in enabled.items():
        say(f"\nFor plain `{client}`, these flags of `ctxsnip enable` count first: {one_line(shlex.join(flags))}")


def _flags_of_enable() -> dict[str, list[str]]:
    found = {}
    for client in CLIENTS:
        with suppress(CtxsnipError):  # `doctor` names a damaged record
            if (record := Installed.load(folder_of(client, os.environ))) and record.flags:
                found[client] = record.flags
    return found


def _safe(key: Key, value: Any) -> Any:
    """An address may hold a credential before its host, and anywhere after it."""
    if key[0] not in ("upstream", "store") or not value:
        return value
    if found := _ADDRESS.fullmatch(value):
        return found[1] + found[2] + (found[3] if found[3].strip("/") in ("", "v1") else "/…")
    return "…" if "password" in value else value


def _as_toml(key: Key, value: Any) -> str:
    name = ".".join(each if _BARE_KEY.fullmatch(each) else json.dumps(each, ensure_ascii=False) for each in key)
    if value is None or (isinstance(value, Mapping | tuple) and not value):
        return f"# {name} is not set"
    return f"{name} = {json.dumps(value, ensure_ascii=False)}"
