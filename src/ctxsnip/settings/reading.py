"""For a program that wants the user's settings files. The library itself reads none."""

import os

from ctxsnip.core.options import Options
from ctxsnip.settings.current import Settings


def read_options(project: str | os.PathLike[str] = ".") -> Options:
    """Return the options in the user's settings file and in this project's, as they are now."""
    return Settings([], os.environ).options(os.path.abspath(project))
