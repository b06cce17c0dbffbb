"""When Claude Code's settings have it compact. A hook imports this before each prompt, so it stays light."""

import re

from ctxsnip.clients.claude_settings import Settings, is_on
from ctxsnip.core.windows import ENDLESS, ByModel, Chosen

FLAG = "--autocompact"
_SIZE, _UNITS = re.compile(r"(\d{1,9})([km]?)"), {"": 1, "k": 1000, "m": 1_000_000}
_PERCENT = re.compile(r"\d{1,2}(\.\d+)?")
_LEAST, _SHORT = 100_000, 200_000


def windows(settings: Settings, flag: str | None = None) -> ByModel:
    env = settings.env
    sizes = {"": 0} | _sizes(settings, flag)
    switches = [
        layer.content["autoCompactEnabled"] for layer in settings.layers if "autoCompactEnabled" in layer.content
    ]
    percent = _PERCENT.fullmatch(env.get("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE", ""))
    if switches[-1:] == [False] or is_on(env.get("DISABLE_AUTO_COMPACT")) or is_on(env.get("DISABLE_COMPACT")):
        sizes, percent = {"": ENDLESS.window}, None
    if is_on(env.get("CLAUDE_CODE_DISABLE_1M_CONTEXT")):
        sizes = {model: min(size or _SHORT, _SHORT) for model, size in sizes.items()}
    chosen = {model: Chosen(size, percent=float(percent[0]) if percent else 0) for model, size in sizes.items()}
    return {} if chosen == {"": Chosen()} else chosen


def _sizes(settings: Settings, flag: str | None) -> dict[str, int]:
    """The variable beats the flag, and that the files. Any word that is no size, such as "auto", gives zero."""
    chosen: dict[str, object] = {}
    for content in (layer.content for layer in settings.layers if layer.kind != "global"):
        chosen = {"": content["autoCompactWindow"]} if "autoCompactWindow" in content else chosen
        by_model = content.get("modelSettings")
        for model, own in by_model.items() if isinstance(by_model, dict) else ():
            if isinstance(own, dict) and "autoCompactWindow" in own:
                chosen[model] = own["autoCompactWindow"]
    if given := settings.env.get("CLAUDE_CODE_AUTO_COMPACT_WINDOW") or flag:
        chosen = {"": given}
    sizes = {model: _SIZE.fullmatch(str(value).lower()) for model, value in chosen.items()}
    return {model: max(_LEAST, int(size[1]) * _UNITS[size[2]]) if size else 0 for model, size in sizes.items()}
