"""Whether a file has changed, without opening it."""

import os
from typing import NamedTuple


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int


def stamp(file: str | os.PathLike[str] | int) -> Stamp | None:
    """Take a path or a descriptor. None stands for a file that is not there."""
    try:
        found = os.stat(file)
    except (OSError, ValueError):
        return None
    return Stamp(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
