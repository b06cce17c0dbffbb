"""Claude Code's notes that a file has changed on disk, as after each run of a formatter.

The note's words are the client's, and stay. The lines that it shows are the file's, so they can be cleared as a result
is. It comes as a system message, as a reminder beside a prompt, or as a reminder at the end of a result.
"""

import re
from collections.abc import Callable

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import ChangedLines
from ctxsnip.dialects import authors
from ctxsnip.dialects.breakpoints import blocks

_BEFORE_LINES = "(shown with line numbers):\n"
_NUMBERED = r" *\d+[\t→].*"
_NOTE = re.compile(
    rf"^(?P<words>Note: (?P<path>.{{1,1000}}?) (?:changed on disk|was modified).{{0,1000}}{re.escape(_BEFORE_LINES)})"
    rf"(?P<lines>{_NUMBERED}(?:\n+(?:{_NUMBERED}|\.\.\.(?: \[.*\] \.\.\.)?$))*+)",
    re.MULTILINE,
)


def wording(path: str, lines: str) -> str:
    """For a transcript that has saved only these two."""
    return f"Note: {path} changed on disk. Here are the changes {_BEFORE_LINES}{lines}"


def changed_lines(message: Json) -> list[ChangedLines]:
    found: list[ChangedLines] = []

    def collect(text: str) -> str:
        found.extend(ChangedLines(note["path"], note["lines"]) for note in _NOTE.finditer(text))
        return text

    _rewritten(message, collect)
    return found


def cleared(message: Json, placeholder: str) -> Json:
    return _rewritten(message, lambda text: _NOTE.sub(lambda note: note["words"] + placeholder, text))


def _rewritten(message: Json, rewrite: Callable[[str], str]) -> Json:
    """Rewrite only what the client wrote: a person or a tool may quote such a note."""

    def of_result(text: str) -> str:
        start = authors.reminders_at(text)
        return text[:start] + rewrite(text[start:]) if start < len(text) else text

    def of_message(text: str) -> str:
        is_clients = _BEFORE_LINES in text and (message["role"] == "system" or authors.is_instruction(text))
        return rewrite(text) if is_clients else text

    def within(holder: Json, of_text: Callable[[str], str]) -> Json:
        def part(block: Json) -> Json:
            if block["type"] == "text":
                return block | {"text": of_text(block["text"])}
            return within(block, of_result) if block["type"] == "tool_result" and block.get("content") else block

        content = holder["content"]
        return holder | {"content": of_text(content) if isinstance(content, str) else [*map(part, blocks(content))]}

    return within(message, of_message)
