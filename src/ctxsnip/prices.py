"""Looks a model up, and hands plain values on."""

from ctxsnip.core.cost import Model
from ctxsnip.core.options import Options


def look_up(name: str, dialect: str, options: Options) -> Model:
    return Model()


def warm_up() -> None:
    """Load what the first look-up would otherwise wait for."""
