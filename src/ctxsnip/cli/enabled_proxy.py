"""The proxy that `ctxsnip enable` keeps running. Only its supervisor starts it."""

import asyncio
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from ctxsnip.cli.options import proxy_options, upstream_flag
from ctxsnip.cli.serve import serve_until_stopped
from ctxsnip.clients.always_on import sessions, shells
from ctxsnip.clients.always_on.record import SECRET, Routes
from ctxsnip.clients.own_windows import OwnWindows
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import ProxyConfig, Sender


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("client")
@click.option("--listener", "listeners", type=int, multiple=True)
@proxy_options
def _proxy(config: ProxyConfig, folder: Path, client: str, listeners: tuple[int, ...]) -> None:
    def check(sender: Sender) -> None:
        shells.check_caller(folder, *sender.ports, sender.is_claude_code)

    config = replace(
        config,
        # One that the settings file gains later is not where `enable` said that this client's key would go.
        upstream=upstream_flag(),
        routes=Routes(folder),
        listeners=listeners,
        only_declared=True,
        client=client,
        client_windows=OwnWindows(os.environ, folder),
        project="",
        project_of=partial(sessions.project_of, folder),
        check_caller=check if client == "claude" else None,
        plugin_secret=(folder / SECRET).read_text(),
    )
    asyncio.run(serve_until_stopped(config, None, as_json=False))


def main() -> str | None:
    """Return why it could not start."""
    try:
        _proxy.main(prog_name="ctxsnip")
    except CtxsnipError as error:
        return str(error)
