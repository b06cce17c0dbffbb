"""The parts of a round, as the page shows them."""

import re
from collections import Counter
from collections.abc import Iterable

from ctxsnip.conversation.reader import paths_in
from ctxsnip.core.codec import Json
from ctxsnip.core.facts import OUTPUT, Part
from ctxsnip.core.ids import chain
from ctxsnip.reports.escape import printable
from ctxsnip.reports.scrollback import text_of

# Characters: at first, and when the user asks for all. A browser crawls past the second.
_START, _MOST = 2500, 1_000_000
_GIST, _KEYED = 160, 40
_TELLING = ("command", "cmd", "pattern", "query", "file_path", "filePath", "path", "url", "description")
_FILE_NAME = re.compile(r"[^/\\]*\Z")


def card(side: str, part: Part, in_view: bool, *, whole: bool) -> Json:
    text = text_of(part)
    shown = text[: _MOST if whole else _START]
    return {
        # By this the page remembers which parts are open. A tag at the end of a text does not change it.
        "key": chain(part.kind, part.call_id + text[:_KEYED])[:8],
        "side": side,
        "kind": part.kind,
        "output": part.call_id == OUTPUT,
        "name": printable(part.name),
        "call": printable(part.call_id),
        "gist": _gist([part]),
        "text": printable(shown),
        "more": len(text) - len(shown),
        "lines": text.count("\n") + (bool(text) and not text.endswith("\n")),
        "failed": part.failed,
        "inView": in_view,
    }


def heading(parts: Iterable[Part]) -> Json:
    """Name a round after all of its calls."""
    calls = [part for part in parts if part.kind == "call"]
    tools = Counter(call.name for call in calls)
    name = ", ".join(tool if times == 1 else f"{times} \u00d7 {tool}" for tool, times in tools.items())
    return {"name": printable(name), "gist": _gist(calls)}


def _gist(parts: list[Part]) -> tuple[str, str]:
    """Say in a line what calls were about, or how a text begins. The second half, a file's name, must show."""
    aims = [aim for part in parts for aim in _aims(part)]
    lead, name = aims[0] if len(aims) == 1 else (", ".join(name or lead for lead, name in aims), "")
    return printable(" ".join(lead.split())[:_GIST]), printable(name[-_GIST:])


def _aims(part: Part) -> list[tuple[str, str]]:
    if paths := paths_in(part) if part.kind == "call" else ():
        names = (_FILE_NAME.findall(path[-_GIST:])[0] for path in paths)
        return [(path.removesuffix(name), name) for path, name in zip(paths, names, strict=True)]
    arguments = part.arguments or {}
    telling = next((arguments[name] for name in _TELLING if isinstance(arguments.get(name), str)), None)
    return [((telling or text_of(part))[: _GIST * 4], "")]
