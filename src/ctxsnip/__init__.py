"""Cut the noise out of the middle of a long agent conversation, with no summary."""

from importlib import import_module, util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctxsnip.api import *  # noqa: F403
else:  # hidden from type checkers, for which it would make any name exist

    def __getattr__(name: str) -> object:
        """Load the API on first use, so that a command pays only for what it needs."""
        if name == "__all__":
            return [each for each in vars(import_module("ctxsnip.api")) if not each.startswith("_")]
        if (
            name.isidentifier()
            and name[0] != "_"
            and not util.find_spec(f"ctxsnip.{name}")
            and name in __getattr__("__all__")
        ):
            return getattr(import_module("ctxsnip.api"), name)
        raise AttributeError(f"module 'ctxsnip' has no attribute {name!r}")
