"""What a conversation is called: the start of what a person typed, less the markup that their client put around it."""

import re
from collections.abc import Iterable

from ctxsnip.core.codec import Json
from ctxsnip.dialects.base import Dialect

_LONGEST, _REACH = 200, 20_000
# Tags whose content is the client's, and tags around what was typed.
_UNTYPED = re.compile(
    r"<(system-reminder|ide_\w+|local-command-\w+|command-message|bash-std\w+|environment_context)>.*?(?:</\1>|\Z)"
    r"|\A# Context from my IDE setup:.*?## My request for Codex:",
    re.DOTALL,
)
_AROUND = re.compile(r"</?(?:command-name|command-args|bash-input|task|user_message)>|<image name=[^>]*>|</image>")
# A command that the client ran by itself, such as /clear or /model. It says nothing of the work.
_PRINTED = re.compile(r"<(?:local-command|bash)-std")
_LOCAL = re.compile(rf"(?:<(command-\w+|bash-input)>[^<]*</\1>\s*){{1,3}}(?={_PRINTED.pattern})")
# What is the same in every summary: its first line, or all up to the heading that Claude Code asks for.
_SUMMARY_OPENING = re.compile(r"\A(?:.*?Primary Request and Intent[:*]*|[^\n]*\n)", re.DOTALL)


def title_of(dialect: Dialect, messages: Iterable[Json]) -> str:
    """Take the first prompt. Failing that, take a client's own command or its summary of an earlier conversation."""
    second_best = ""
    for message in messages:
        if not (facts := dialect.describe(message)).typed:
            continue
        # Output is read too: only by what follows it can a command be told from a prompt.
        said = (part for part in dialect.parts(message) if part.kind == "text" or _PRINTED.match(part.text))
        texts = [part.text.strip()[:_REACH] for part in said]
        if facts.summary and texts:
            summary = _SUMMARY_OPENING.sub("", texts.pop(0))
            second_best = second_best or _plain(f"Continued: {summary}")
        if title := _plain(_LOCAL.sub(" ", "\n".join(texts))):
            return title
        second_best = second_best or _plain("\n".join(texts))
    return second_best


def _plain(text: str) -> str:
    return " ".join(_AROUND.sub(" ", _UNTYPED.sub(" ", text)).split())[:_LONGEST]
