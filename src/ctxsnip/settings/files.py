"""Where the settings files are, and what each says."""

import os
import re
import stat
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import LEAST_BUDGET, BadSetting, Key
from ctxsnip.reports.escape import printable
from ctxsnip.settings.layers import USER_ONLY, Layer, checked

PROJECT_FILE = ".ctxsnip.toml"
_LARGEST = 1 << 16
_SIZE = re.compile(r"([1-9][\d,_]{0,11}(?:\.\d+(?=[km]))?)([km]?)", re.IGNORECASE)


def user_file(env: Mapping[str, str]) -> Path:
    if chosen := env.get("CTXSNIP_CONFIG"):
        return Path(chosen).expanduser().absolute()
    if home := env.get("CTXSNIP_HOME"):
        return Path(home).expanduser().absolute() / "config.toml"
    from platformdirs import user_config_path

    return user_config_path("ctxsnip", appauthor=False) / "config.toml"


def project_files(project: str) -> list[str]:
    """Return where a project's file may be, nearest first: up to the repository's root or the home folder."""
    places, home = [], os.path.expanduser("~")
    for folder in (Path(project), *Path(project).parents) if os.path.isabs(project) else ():
        places.append(str(folder / PROJECT_FILE))
        if str(folder) == home or os.path.exists(folder / ".git"):
            return places
    # Above any other folder are places such as /tmp, where anyone may write.
    return places[:1]


def read(path: str, *, of_project: bool) -> Layer:
    """Raises CtxsnipError, with the line."""
    text = _text_of(path)

    first_lines = cache(lambda: dict(reversed(list(_keys_by_line(text)))))

    def where(key: Key) -> str:
        lines = first_lines()
        return f"{path}, line {next((lines[key[:end]] for end in range(len(key), 0, -1) if key[:end] in lines), 1)}"

    try:
        values = tomllib.loads(text)
        if of_project and (name := next((name for name in values if name in USER_ONLY), None)):
            raise BadSetting((name,), "cannot be set by a project. Put it in your own file: `ctxsnip config` names it.")
        _read_sizes(values)
        values = checked(values)
    except BadSetting as error:
        raise CtxsnipError(printable(f"{where(error.key)}: {error}")) from None
    except (ValueError, OverflowError) as error:  # also a number of hundreds of digits
        raise CtxsnipError(printable(f"{path} is not TOML: {error}.")) from None
    except RecursionError:
        raise CtxsnipError(printable(f"{path} is nested too deeply.")) from None
    if (store := values.get("store")) and ":" not in store and "=" not in store:
        values["store"] = str(Path(path).parent / Path(store).expanduser())
    return Layer(values, where)


def _read_sizes(table: dict[str, Any], key: Key = ()) -> None:
    """Take "120k" as the flags do. A window of 200 is a slip, which would cut all that it could."""
    for name in ("budget", "window"):
        if isinstance(size := table.get(name), str):
            size = table[name] = tokens_in(size) or size
        if isinstance(size, int | float) and size < LEAST_BUDGET:
            raise BadSetting((*key, name), f"must be a number of tokens, at least {LEAST_BUDGET:,}, not {size!r}.")
    models = None if key else table.get("models")
    for model, own in models.items() if isinstance(models, dict) else ():
        if isinstance(own, dict):
            if rest := next((name for name in own if name[:1].isdigit() and isinstance(own[name], dict)), None):
                raise BadSetting(("models", model, rest), f'has a dot, so put it in quotes: models."{model}.{rest}".')
            _read_sizes(own, ("models", model))


def tokens_in(size: str) -> int | None:
    """Read 80000, 80,000 or 80k."""
    found = _SIZE.fullmatch(size)
    return round(float(re.sub("[,_]", "", found[1])) * {"": 1, "k": 1e3, "m": 1e6}[found[2].lower()]) if found else None


def _text_of(path: str) -> str:
    try:
        found = os.stat(path)
        if stat.S_ISREG(found.st_mode) and found.st_size <= _LARGEST:
            return Path(path).read_text("utf-8-sig")
        problem = f"is larger than {_LARGEST >> 10} kB" if stat.S_ISREG(found.st_mode) else "is not a plain file"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        problem = "is not UTF-8 text"
    raise CtxsnipError(printable(f"{path} {problem}."))


def _keys_by_line(text: str) -> Iterator[tuple[Key, int]]:
    """No TOML reader keeps lines, but each statement of a valid file is valid alone."""
    table: Key = ()
    lines, first = text.split("\n"), 0
    for last, line in enumerate(lines):
        # A statement of several lines can end only where something closes.
        if last > first and not any(end in line for end in ("]", "}", '"""', "'''")):
            continue
        try:
            keys = list(_keys_in(tomllib.loads("\n".join(lines[first : last + 1]))))
        except tomllib.TOMLDecodeError:
            continue
        is_heading = lines[first].lstrip().startswith("[")
        yield from ((key if is_heading else table + key, first + 1) for key in keys)
        table, first = keys[-1] if is_heading else table, last + 1


def _keys_in(table: Mapping[str, Any]) -> Iterator[Key]:
    for name, value in table.items():
        yield (name,)
        yield from ((name, *key) for key in (_keys_in(value) if isinstance(value, dict) else ()))
