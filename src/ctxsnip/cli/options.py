"""What several commands share: flags, the store, and the naming of a conversation."""

import functools
import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from ctxsnip.cli.terminal import bear_any_text, say
from ctxsnip.core.errors import CtxsnipError, NoSuchConversation
from ctxsnip.core.options import Cutting, Options
from ctxsnip.reports.escape import printable
from ctxsnip.store.base import Store
from ctxsnip.store.opening import open_store

if TYPE_CHECKING:
    from ctxsnip.conversation.conversation import Conversation
    from ctxsnip.reports.lookup import Log
    from ctxsnip.session import Session

Command = Callable[..., Any]

store_option = click.option(
    "--store",
    envvar="CTXSNIP_STORE",
    metavar="WHERE",
    help="A folder or a postgresql:// URL for the logs, in place of the per-user state folder.",
)
_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?)\s*(min|minutes?|h|hours?|d|days?|w|weeks?|)")
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "": 86400}
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _read_prices(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float] | None:
    try:
        return {name.strip(): float(price) for name, price in (each.split("=") for each in given)} or None
    except ValueError:
        raise click.BadParameter("write NAME=DOLLARS, as in input=5") from None


def policy_options(command: Command) -> Command:
    """Pass the command `options`."""

    @click.option("--no-auto", is_flag=True, help="Only the model or you cut. Cache breakpoints are left alone.")
    @click.option(
        "--cutting",
        type=click.Choice(get_args(Cutting)),
        help="Lean saves more than balanced, the default, and careful forgets less.",
    )
    @click.option("--shadow", is_flag=True, help="Change nothing new, and record what would have been saved.")
    @click.option(
        "--keep-tool", "--keep-tools", multiple=True, metavar="NAME", help="Never cut this tool's rounds unasked."
    )
    @click.option("--window", type=click.IntRange(1000), metavar="TOKENS", help="The model's window, if not as listed.")
    @click.option(
        "--price",
        multiple=True,
        metavar="NAME=DOLLARS",
        callback=_read_prices,
        help="Override a price a million tokens.",
    )
    @functools.wraps(command)
    def with_options(
        no_auto: bool,
        cutting: Cutting | None,
        shadow: bool,
        keep_tool: tuple[str, ...],
        window: int | None,
        price: Any,
        **rest: Any,
    ) -> Any:
        kept = tuple(name.strip() for names in keep_tool for name in names.split(","))
        options = Options(
            auto=not no_auto, cutting=cutting or "balanced", shadow=shadow, keep_tools=kept, window=window, prices=price
        )
        return command(options=options, **rest)

    return with_options


def proxy_options(command: Command) -> Command:
    """Pass the command `config`."""

    @click.option("--upstream", metavar="URL", help="The provider or gateway, with or without /v1.")
    @click.option(
        "--own-tools", is_flag=True, help="Declare and answer snip and recall here, for a client with no MCP."
    )
    @click.option(
        "--keep-days",
        type=click.FloatRange(0, min_open=True),
        envvar="CTXSNIP_KEEP_DAYS",
        metavar="DAYS",
        help="Delete logs that are older than this.",
    )
    @store_option
    @policy_options
    @functools.wraps(command)
    def with_config(
        upstream: str | None, own_tools: bool, store: str | None, options: Options, keep_days: float | None, **rest: Any
    ) -> Any:
        from ctxsnip.proxy.config import ProxyConfig

        config = ProxyConfig(
            upstream=upstream,
            own_tools=own_tools,
            store=store,
            options=options,
            keep_days=keep_days,
            project=os.getcwd(),
        )
        return command(config=config, **rest)

    return with_config


def seconds_in(age: str) -> float | None:
    """Read 90min, 12h, 30d, 2w, or a bare number of days. A bare `m` could be months, so it is not read."""
    found = _AGE.fullmatch(age.strip().lower())
    return float(found[1]) * _SECONDS[found[2][:1]] if found else None


def with_store(command: Command) -> Command:
    """Pass the command an open `store`."""

    @store_option
    @click.option("--tenant", envvar="CTXSNIP_TENANT", metavar="NAME", help="On a shared store, whose conversations.")
    @functools.wraps(command)
    def opened(store: str | None, tenant: str | None, **rest: Any) -> Any:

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


def conversation_and_ids(store: Store, words: Sequence[str]) -> tuple["Log | Path", list[str]]:
    """Read `[CONVERSATION] [ID]...`. A mistyped conversation must not send the ids to the latest one."""
    from ctxsnip.core.ids import short_id
    from ctxsnip.core.tools import read_ids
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
