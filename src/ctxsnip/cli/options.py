"""Flags that several commands share."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from ctxsnip.core.options import Options

Command = Callable[..., Any]

store_option = click.option(
    "--store",
    envvar="CTXSNIP_STORE",
    metavar="WHERE",
    help="A folder or a postgresql:// URL for the logs, in place of the per-user state folder.",
)


def _read_prices(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float] | None:
    try:
        return {name.strip(): float(price) for name, price in (each.split("=") for each in given)} or None
    except ValueError:
        raise click.BadParameter("write NAME=DOLLARS, as in input=5") from None


def policy_options(command: Command) -> Command:
    """Pass the command `options`."""

    @click.option("--no-auto", is_flag=True, help="Only the model or you cut. Cache breakpoints are left alone.")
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
        no_auto: bool, shadow: bool, keep_tool: tuple[str, ...], window: int | None, price: Any, **rest: Any
    ) -> Any:
        kept = tuple(name.strip() for names in keep_tool for name in names.split(","))
        options = Options(auto=not no_auto, shadow=shadow, keep_tools=kept, window=window, prices=price)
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
