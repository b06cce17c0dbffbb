"""What several commands share: flags, settings and the store."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from ctxsnip.cli.terminal import bear_any_text
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import OPTION_NAMES, BadSetting, Cutting, Key, Thinking
from ctxsnip.reports.escape import printable
from ctxsnip.settings.current import Settings
from ctxsnip.settings.files import tokens_in as tokens_in
from ctxsnip.settings.layers import NAMES, Layer, checked
from ctxsnip.store.opening import open_store

if TYPE_CHECKING:
    from ctxsnip.proxy.config import ProxyConfig
    from ctxsnip.reports.lookup import Log

Command = Callable[..., Any]

_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?)\s*(min|minutes?|h|hours?|d|days?|w|weeks?|)")
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "": 86400}
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def read_tokens(_: click.Context, __: click.Parameter, given: str | None) -> int | None:
    tokens = None if given is None else tokens_in(given)
    if given is not None and tokens is None:
        raise click.BadParameter("write a number of tokens, such as 80000 or 80k")
    return tokens


def _read_names(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(None, (name.strip() for names in given for name in names.split(","))))


def _read_pairs(convert: Callable[[str], object], example: str) -> Callable[..., dict[str, object]]:
    def read(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, object]:
        pairs = (each.split("=") for each in _read_names(context, option, given))
        try:
            return {name.strip(): convert(value.strip()) for name, value in pairs}
        except ValueError:
            raise click.BadParameter(f"write {option.metavar}, as in {example}") from None

    return read


class _Setting(click.Option):
    """A flag for a setting. It has a variable too, and no default of its own, so that a file can have its say."""

    def __init__(self, declared: Sequence[str], **attributes: Any) -> None:
        super().__init__(declared, **attributes, default=None, envvar=f"CTXSNIP_{declared[-1].upper()}")

    def value_from_envvar(self, ctx: click.Context) -> Any:
        """click would split a list at spaces, which a glob or a pattern may hold."""
        value = self.resolve_envvar_value(ctx)
        return [value] if value and self.multiple else super().value_from_envvar(ctx)

    def get_error_hint(self, ctx: click.Context | None) -> str:
        flag = super().get_error_hint(ctx)
        return f"{flag} or {self.envvar}" if ctx and self.resolve_envvar_value(ctx) else flag


def _settings(*options: tuple[str, str, dict[str, Any]]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for declared, text, attributes in reversed(options):
            command = click.option(*declared.split(), cls=_Setting, help=text, **attributes)(command)
        return command

    return decorate


_TOKENS = {"metavar": "TOKENS", "callback": read_tokens}
_GLOBS = {"multiple": True, "metavar": "GLOB", "callback": _read_names}
_policy_flags = _settings(
    ("--auto/--no-auto auto", "With --no-auto only the model or you cut, and cache breakpoints are left alone.", {}),
    (
        "--cutting cutting",
        "Lean saves more than balanced, the default, and careful forgets less.",
        {"type": click.Choice(get_args(Cutting))},
    ),
    ("--budget budget", "Hold each prompt under this size, such as 120k.", _TOKENS),
    ("--shadow/--no-shadow shadow", "Change nothing new, and record what would have been saved.", {}),
    ("--hour-cache/--no-hour-cache hour_cache", "Use the one-hour cache where that pays, as by default.", {}),
    (
        "--thinking thinking",
        "Whether the thinking after a cut is dropped or kept. By default the model decides.",
        {"type": click.Choice(get_args(Thinking))},
    ),
    (
        "--tool-kind tool_kinds",
        "Say what these tools do: read, write, or keep for never to cut them unasked.",
        {"multiple": True, "metavar": "GLOB=KIND", "callback": _read_pairs(str, "'search_*=read'")},
    ),
    ("--keep-tool --keep-tools keep_tools", "Never cut these tools' rounds unasked.", _GLOBS),
    ("--keep-file keep_files", "Keep the latest copy of these files in view.", _GLOBS),
    (
        "--tool-output tool_output",
        "A user message that begins like this is a tool's output.",
        {"multiple": True, "metavar": "REGEX"},
    ),
    ("--window window", "The model's window, and the client's, if not as listed.", _TOKENS),
    (
        "--price prices",
        "Override a price a million tokens.",
        {"multiple": True, "metavar": "NAME=DOLLARS", "callback": _read_pairs(float, "input=5")},
    ),
)
_store_flag = _settings(
    (
        "--store store",
        "A folder or a postgresql:// URL for the logs, in place of the per-user state folder.",
        {"metavar": "WHERE"},
    )
)
_proxy_flags = _settings(
    ("--upstream upstream", "The provider or gateway, with or without /v1.", {"metavar": "URL"}),
    ("--own-tools/--no-own-tools own_tools", "Declare and answer snip and recall here, for a client with no MCP.", {}),
    (
        "--sign-aws/--no-sign-aws sign_aws",
        "Let `run` sign Claude Code's requests to Bedrock again, with your AWS credentials.",
        {},
    ),
    ("--keep-days keep_days", "Delete logs that are older than this.", {"type": float, "metavar": "DAYS"}),
    (
        "--keep-megabytes keep_megabytes",
        "Delete the oldest logs while all together are larger than this.",
        {"type": float, "metavar": "MB"},
    ),
)


def _given() -> Iterator[tuple[click.Option, Any, str]]:
    """Yield each setting that this command was given, with its value, and the flag or variable that gave it."""
    context = click.get_current_context()
    for option in context.command.params:
        value = context.params.get(option.name or "")
        if isinstance(option, _Setting) and value not in (None, (), {}):
            typed = context.get_parameter_source(option.name or "") is click.core.ParameterSource.COMMANDLINE
            flag = option.secondary_opts[0] if value is False else option.opts[0]
            yield option, value, flag if typed else str(option.envvar)
            # Lists and tables add up, but click reads a variable only where the flag is missing.
            if typed and option.multiple and (more := option.value_from_envvar(context)):
                yield option, option.process_value(context, more), str(option.envvar)


def settings() -> Settings:
    """Return the settings of the running command."""
    meta = click.get_current_context().meta
    if __name__ not in meta:
        layers = []
        for option, value, source in _given():
            try:
                layers.append(Layer(checked({option.name or "": value}), _named(source)))
            except BadSetting as error:
                inner = "".join(f" `{printable(name)}`" for name in error.key[1:])
                raise click.UsageError(f"{source}{inner} {error.problem}") from None
        meta[__name__] = Settings(layers, os.environ)
    found: Settings = meta[__name__]
    return found


def _named(source: str) -> Callable[[Key], str]:
    return lambda _: source


def upstream_flag() -> str | None:
    """A file or a variable speaks for every client, and would send each one's key to a gateway meant for one."""
    return next((value for _, value, source in _given() if source == "--upstream"), None)


def flags_given() -> Iterator[str]:
    """Spell out what flags and variables have set, but for the upstream, for a proxy that runs in another folder."""
    # Variables come first, since the last value for a table's key counts.
    for option, value, _ in sorted(_given(), key=lambda each: each[2].startswith("--")):
        if option.name == "store" and ":" not in value:
            value = os.path.abspath(value)
        if isinstance(value, dict):
            value = tuple(f"{key}={each}" for key, each in value.items())
        if isinstance(value, bool):
            yield option.opts[0] if value else option.secondary_opts[0]
        elif option.name != "upstream":
            yield from (f"{option.opts[0]}={each}" for each in (value if isinstance(value, tuple) else [value]))


def _passing(name: str, make: Callable[[], object], flags: Callable[[Command], Command], names: Sequence[str]) -> Any:
    """Return a decorator that adds flags, and passes the command one value in place of theirs."""

    def decorate(command: Command) -> Command:
        @flags
        @functools.wraps(command)
        def called(**given: Any) -> Any:
            return command(**{key: value for key, value in given.items() if key not in names}, **{name: make()})

        return called

    return decorate


def _proxy_config() -> "ProxyConfig":
    from ctxsnip.proxy.config import ProxyConfig

    return ProxyConfig.of(settings(), os.getcwd())


Decorator = Callable[[Command], Command]
policy_options: Decorator = _passing("options", lambda: settings().options(os.getcwd()), _policy_flags, OPTION_NAMES)
store_option: Decorator = _passing("store", lambda: settings().values().get("store"), _store_flag, ["store"])
proxy_options: Decorator = _passing(
    "config", _proxy_config, lambda command: _proxy_flags(_store_flag(_policy_flags(command))), NAMES
)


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
