"""A private copy of ctxsnip and the packages that it needs. The proxy runs from it.

So an upgrade cannot change code under a running proxy, and an uninstall cannot leave a client with nothing to talk to.
A hook imports this before each prompt, so what is slow to import waits until it is needed.
"""

import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from ctxsnip.clients.always_on.record import replace_file

START = "start.sh"
_PACKAGE = Path(__file__).parents[2]
# The proxy uses these if they are installed.
_EXTRAS = ("postgres", "otel", "binary")
_SCRIPT = """# Runs a module of ctxsnip with the first Python that is still there.
for python in {pythons}; do
  command -v "$python" >/dev/null && exec "$python" -E {copy} "$@"
done
echo {advice} >&2
exit 1
"""


def is_running_from_copy(folder: Path) -> bool:
    return _PACKAGE.resolve().is_relative_to((folder / "copies").resolve())


def place(folder: Path) -> Path:
    """Return where the copy of this very install belongs. Versions would not tell two builds of one apart."""
    found: list[object] = [sys.executable, sys.version]
    for inner, folders, files in os.walk(_PACKAGE):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        found += [
            (name, each.st_size, each.st_mtime_ns) for name in sorted(files) for each in [os.stat(f"{inner}/{name}")]
        ]
    return folder / "copies" / f"{zlib.crc32(repr(found).encode()):08x}"


def make(folder: Path) -> Path:
    import shlex
    import shutil

    copy = place(folder)
    if (copy / START).exists():
        return copy
    shutil.rmtree(copy, ignore_errors=True)
    # Our own files may be edited in place. Installers replace a file, so for the rest a link is as good, and free.
    shutil.copytree(_PACKAGE, copy / "ctxsnip")
    for source in _needed():
        if source.is_dir():
            shutil.copytree(source, copy / source.name, copy_function=_link, dirs_exist_ok=True)
        elif source.exists():
            _link(source, copy / source.name)
    shutil.copy(Path(__file__).with_name("launcher.py"), copy / "__main__.py")
    base = getattr(sys, "_base_executable", sys.executable)  # it outlasts a virtual environment
    pythons = dict.fromkeys([sys.executable, base, "python{}.{}".format(*sys.version_info), "python3"])
    advice = f"ctxsnip: no Python is left to run it. {folder / 'enabled.json'} lists the settings to take out."
    script = _SCRIPT.format(pythons=shlex.join(pythons), copy=shlex.quote(str(copy)), advice=shlex.quote(advice))
    replace_file(copy / START, script.encode())
    return copy


def command(copy: Path, *args: str) -> list[str]:
    """A command that imports nothing from the project that it happens to be run in."""
    return ["/bin/sh", str(copy / START), *args]


def _link(source: str | Path, target: str | Path) -> None:
    import shutil

    try:
        os.link(source, target)
    except FileExistsError:  # two packages share a namespace
        pass
    except OSError:
        shutil.copy2(source, target)


def _needed() -> Iterator[Path]:
    """Yield the top files and folders of every package that ctxsnip requires, and its own metadata."""
    from importlib import metadata

    waiting, seen = ["ctxsnip"], set()
    while waiting:
        try:
            package = metadata.distribution(waiting.pop())
        except metadata.PackageNotFoundError:  # it is for another platform, or optional
            continue
        if (name := package.name) in seen:
            continue
        seen.add(name)
        tops = {line.partition(",")[0].partition("/")[0] for line in (package.read_text("RECORD") or "").splitlines()}
        for top in tops - {"", "..", "__pycache__", "ctxsnip"}:
            yield Path(str(package.locate_file(top)))
        for requirement in package.requires or ():
            extra = re.search(r"""extra *== *['"](.+?)['"]""", requirement)
            if not extra or (extra[1] in _EXTRAS and name in ("ctxsnip", "psycopg")):
                waiting.append(re.split(r"[^\w.-]", requirement)[0])
