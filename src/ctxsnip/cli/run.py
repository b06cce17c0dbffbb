"""ctxsnip run"""

import os
import shutil
import sys
from pathlib import Path

import click

from ctxsnip.cli.options import proxy_options
from ctxsnip.cli.terminal import say
from ctxsnip.proxy.config import ProxyConfig


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- PROGRAM [ARGS]...")
@proxy_options
def run(config: ProxyConfig, command: tuple[str, ...]) -> None:
    """Start claude, codex, opencode or any other program behind a private proxy.

    The base URL that the program has now becomes the upstream. None of its settings files is written.
    """
    from ctxsnip.clients import process
    from ctxsnip.clients.launch import launch
    from ctxsnip.clients.plan import Start

    program = shutil.which(command[0])
    if program is None:
        _say(f"{command[0]} is not a program on the PATH.")
        sys.exit(127)
    start = Start(program, command[1:], dict(os.environ), Path.cwd(), config.upstream)
    process.leave(launch(start, config, _say))


def _say(text: str) -> None:
    say(f"ctxsnip: {text}", err=True)
