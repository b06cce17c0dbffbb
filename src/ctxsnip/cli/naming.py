"""What the commands that look at conversations share: the store, `--json`, and the naming of a conversation."""

import functools
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ctxsnip.cli.options import Command, store_option
from ctxsnip.cli.terminal import bear_any_text, say
from ctxsnip.core.errors import CtxsnipError, NoSuchConversation
from ctxsnip.reports.escape import printable

if TYPE_CHECKING:
    from ctxsnip.conversation.conversation import Conversation
    from ctxsnip.reports.lookup import Log
    from ctxsnip.session import Session
    from ctxsnip.store.base import Store

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def with_store(command: Command) -> Command:
    """Pass the command an open `store`."""

    @store_option
    @click.option("--tenant", envvar="CTXSNIP_TENANT", metavar="NAME", help="On a shared store, whose conversations.")
    @functools.wraps(command)
    def opened(store: str | None, tenant: str | None, **rest: Any) -> Any:
        from ctxsnip.store.opening import open_store

        bear_any_text()
        try:
            whole = open_store(store)
            return command(store=whole.scoped(tenant) if tenant else whole, **rest)
        except CtxsnipError as error:  # it may quote a log
            raise click.ClickException(printable(str(error))) from error

    return opened


def own_log(found: "Log | Path", command: str) -> "Log":
    if isinstance(found, Path):
        raise CtxsnipError(
            f"{found} is not one of ctxsnip's logs, so `{command}` does not apply. It was left as it is."
        )
    return found


def transcript_session(path: Path) -> "Session":
    from ctxsnip.transcripts.opening import open_transcript

    opened = open_transcript(path)
    for problem in opened.transcript.problems:
        say(f"{path}: {problem}", err=True)
    return opened.session


def writable(log: "Log") -> "Conversation":
    from ctxsnip.conversation.conversation import Conversation

    conversation = Conversation.existing(log.store, log.key)
    if conversation.damage:
        raise conversation.damage
    return conversation


def conversation_and_ids(store: "Store", words: Sequence[str]) -> tuple["Log | Path", list[str]]:
    """Read `[CONVERSATION] [ID]...`. A mistyped conversation must not send the ids to the latest one."""
    from ctxsnip.core.arguments import read_ids
    from ctxsnip.core.ids import short_id
    from ctxsnip.reports.lookup import find

    if not words:
        return find(store, None), []
    try:
        return find(store, words[0]), list(words[1:])
    except NoSuchConversation as error:
        latest = find(store, None) if store.listing() else None
        if latest is None or isinstance(latest, Path):
            raise
        reader, first = latest.read(), next(iter(read_ids(words[0])), "")
        known = (*(record.uuid for record in reader.records(branches=True)), *reader.standing().edits)
        if any(first in (short_id(uuid), uuid, uuid[: max(8, len(first))]) for uuid in known):
            return latest, list(words)
        text = f"{words[0]!r} is no file, no conversation's id, and no id in the latest conversation ({latest.key})."
        raise CtxsnipError(text) from error


def command_line(command: str, log: "Log", *more: str) -> str:
    """Return a command for the same log. A database's address may hold a password, so it is left to fill in."""
    context = click.get_current_context()
    words = ["ctxsnip", command, log.file or log.key, *more]
    for flag in () if log.file else ("store", "tenant"):
        if context.get_parameter_source(flag) is click.core.ParameterSource.COMMANDLINE:
            words += [f"--{flag}", "URL" if "://" in context.params[flag] else context.params[flag]]
    return shlex.join(words)
