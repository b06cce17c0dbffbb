"""The parts of a round, as the page shows them."""

from collections.abc import Iterable

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Part
from ctxsnip.reports.escape import printable
from ctxsnip.reports.scrollback import text_of

# Characters: at first, and when the user asks for all. A browser crawls past the second.
_START, _MOST = 2500, 1_000_000
_GIST = 160
_TELLING = ("command", "cmd", "pattern", "query", "file_path", "filePath", "path", "url", "description")


def part(side: str, given: Part, in_view: bool, *, whole: bool) -> Json:
    text = text_of(given)
    shown = text[: _MOST if whole else _START]
    return {
        "side": side,
        "kind": given.kind,
        "name": printable(given.name),
        "call": printable(given.call_id),
        "gist": _gist(given, text),
        "text": printable(shown),
        "more": len(text) - len(shown),
        "lines": text.count("\n") + (bool(text) and not text.endswith("\n")),
        "failed": given.failed,
        "inView": in_view,
    }


def first_call(parts: Iterable[Part]) -> Json:
    call = next((each for each in parts if each.kind == "call"), Part("call", ""))
    return {"name": printable(call.name), "gist": _gist(call, text_of(call))}


def _gist(given: Part, text: str) -> str:
    """Say in a line what a call was about, or how a text begins."""
    arguments = given.arguments or {}
    telling = next((arguments[name] for name in _TELLING if isinstance(arguments.get(name), str)), text)
    return printable(" ".join(telling[: _GIST * 4].split())[:_GIST])
