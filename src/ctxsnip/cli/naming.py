"""From a command's words to a conversation, and back to words that say which it was."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

import click

from ctxsnip.cli.options import settings
from ctxsnip.cli.terminal import clipped, one_line, say
from ctxsnip.core.errors import CtxsnipError, NoSuchConversation
from ctxsnip.reports.lookup import InDoubt, Log, find, short_names
from ctxsnip.store.base import Store

if TYPE_CHECKING:
    from ctxsnip.conversation.conversation import Conversation
    from ctxsnip.session import Session

_PROMPT, _MOST_LISTED = 50, 10


def transcript_session(path: Path) -> "Session":
    from ctxsnip.transcripts.opening import open_transcript

    opened = open_transcript(path)
    for problem in opened.transcript.problems:
        say(f"{path}: {problem}", err=True)
    return opened.session


def opened(log: Log) -> "Conversation":
    """Open a log with the settings of its own project."""
    from ctxsnip import steering

    return steering.opened(log.store, log.key, settings().options)


def writable(log: Log) -> "Conversation":
    from ctxsnip import steering

    steering.refuse_if_shared(log.store, log.key)
    conversation = opened(log)
    if conversation.damage:
        raise conversation.damage
    return conversation


def title(log: Log) -> str:
    """Say which conversation this is, so that a wrong one is noticed."""
    from ctxsnip.reports.overview import opening

    header, prompt = opening(log.store, log.key)
    name = log.file or short_names(each.key for each in log.store.listing()).get(log.key, log.key)
    about = [PureWindowsPath(header.project).name, header.client] if header else []
    return one_line(" · ".join(filter(None, [f"Conversation {name}", *about, clipped(one_line(prompt), _PROMPT)])))


def to_change(store: Store, name: str | None) -> Log | Path:
    """Find a conversation for a command that changes it."""
    try:
        return find(store, name, to_change=True)
    except InDoubt as doubt:
        more = [f"and {len(doubt.logs) - _MOST_LISTED} more: see `ctxsnip sessions`"] * (len(doubt.logs) > _MOST_LISTED)
        raise CtxsnipError("\n  ".join([str(doubt), *map(title, doubt.logs[:_MOST_LISTED]), *more])) from doubt


def conversation_and_ids(
    store: Store, words: Sequence[str], find: Callable[[Store, str | None], Log | Path] = find
) -> tuple[Log | Path, list[str]]:
    """Read `[CONVERSATION] [ID]...`. A mistyped conversation must not send the ids to another."""
    from ctxsnip.core.ids import short_id
    from ctxsnip.core.tools import read_ids

    if not words:
        return find(store, None), []
    try:
        return find(store, words[0]), list(words[1:])
    except NoSuchConversation as error:
        default = find(store, None) if store.listing() else None
        if default is None or isinstance(default, Path):
            raise
        reader, first = default.read(), next(iter(read_ids(words[0])), "")
        known = (*(record.uuid for record in reader.records(branches=True)), *reader.standing().edits)
        if any(first in (short_id(uuid), uuid, uuid[: max(8, len(first))]) for uuid in known):
            return default, list(words)
        text = f"{words[0]!r} is no file, no conversation's id, and no id in conversation {default.key}."
        raise CtxsnipError(text) from error


def command_line(command: str, log: Log, *more: str) -> str:
    """Return a command for the same log. A database's address may hold a password, so it is left to fill in."""
    context = click.get_current_context()
    words = ["ctxsnip", command, log.file or log.key, *more]
    for flag in () if log.file else ("store", "tenant"):
        if context.get_parameter_source(flag) is click.core.ParameterSource.COMMANDLINE:
            words += [f"--{flag}", "URL" if "://" in context.params[flag] else context.params[flag]]
    return shlex.join(words)
