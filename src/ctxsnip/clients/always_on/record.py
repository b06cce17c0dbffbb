"""What `enable` did, kept so that the proxy can be started again and every change reverted.

A hook imports this before each prompt, so it stays light.
"""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from ctxsnip.core.errors import CtxsnipError


class Installed(NamedTuple):
    port: int
    upstream: str
    logs: str
    flags: list[str]  # for `ctxsnip serve`
    edits: list[dict[str, Any]]
    login_files: list[str]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @classmethod
    def load(cls, folder: Path) -> "Installed | None":
        file = folder / "enabled.json"
        try:
            return cls(**json.loads(file.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError) as error:
            raise CtxsnipError(
                f"{file} is damaged ({error}). Delete it, and take ANTHROPIC_BASE_URL and whatever names ctxsnip out "
                "of Claude Code's settings by hand."
            ) from error

    def save(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        replace_file(folder / "enabled.json", json.dumps(self._asdict(), indent=2).encode())

    @staticmethod
    def delete(folder: Path) -> None:
        (folder / "enabled.json").unlink(missing_ok=True)


def replace_file(file: Path, content: bytes) -> None:
    """Write all or nothing. The file keeps its mode, and a link to it (as from a dotfiles repository) stays a link."""
    file = file.resolve()
    new = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        new.touch(0o600)
        with new.open("wb") as out:
            out.write(content)
            out.flush()
            os.fsync(out.fileno())
        if file.exists():
            new.chmod(file.stat().st_mode)
        new.replace(file)
    finally:
        new.unlink(missing_ok=True)
