"""ctxsnip serve and run"""

import asyncio
import logging
import os
import secrets
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import click
from click.core import ParameterSource

from ctxsnip.cli.options import proxy_options, upstream_flag
from ctxsnip.cli.terminal import examples, say
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.auth import Tokens
from ctxsnip.proxy.config import ProxyConfig

# As long as providers let one response take.
_GRACE_SECONDS = 3600


@click.command(
    epilog=examples(
        ("ctxsnip serve", "listen on 127.0.0.1:8787, and send each request to its own provider"),
        ("ctxsnip serve --upstream http://localhost:11434 --own-tools", "a local model, for a client with no MCP"),
        ("ctxsnip serve --host 0.0.0.0 --tokens-file tokens", "one proxy for a team"),
    )
)
@click.option("--port", type=click.IntRange(0, 65535), default=8787, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs access tokens.")
@click.option(
    "--tokens-file",
    type=click.Path(path_type=Path),
    envvar="CTXSNIP_TOKENS_FILE",
    metavar="FILE",
    help="Access tokens, one NAME=TOKEN a line. Each name is a tenant. Or put them in CTXSNIP_TOKENS.",
)
@click.option("--log-format", type=click.Choice(["text", "json"]), help="[default: json with tokens, else text]")
@click.option("--only-declared", is_flag=True, hidden=True)
@click.option("--client", default="", hidden=True)
@proxy_options
def serve(
    config: ProxyConfig,
    port: int,
    host: str,
    tokens_file: Path | None,
    log_format: str | None,
    only_declared: bool,
    client: str,
) -> None:
    """Run the proxy, with both tools at /mcp."""
    from ctxsnip.clients.own_windows import OwnWindows

    if config.sign_aws and click.get_current_context().get_parameter_source("sign_aws") is ParameterSource.COMMANDLINE:
        raise CtxsnipError("Only `ctxsnip run` signs for AWS: anyone who can reach `serve` would act as you.")
    tokens = _read_tokens(tokens_file)
    config = replace(config, host=host, port=port, only_declared=only_declared, client=client, project="")
    if config.settings:  # the folder that a proxy is started in is no conversation's project
        config = replace(config, options=config.settings.options(""))
    if tokens is None:  # with tokens, the clients are other people's, and this machine's settings are not theirs
        config = replace(config, client_windows=OwnWindows(os.environ))
    asyncio.run(serve_until_stopped(config, tokens, as_json=log_format == "json" if log_format else bool(tokens)))


def _read_tokens(file: Path | None) -> Tokens | None:
    if file is None:
        text = os.environ.get("CTXSNIP_TOKENS")
        # An empty one is a secret that failed to arrive, and no wish to go without.
        return None if text is None else Tokens(text, "CTXSNIP_TOKENS")
    # The name is not repeated: somebody will give a token in its place.
    try:
        return Tokens(file.read_text("utf-8-sig"), "the tokens file")
    except OSError as error:
        raise CtxsnipError(f"The tokens file cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CtxsnipError("The tokens file is not UTF-8 text.") from None


async def serve_until_stopped(config: ProxyConfig, tokens: Tokens | None, *, as_json: bool) -> None:
    from ctxsnip.proxy.server import Proxy
    from ctxsnip.proxy.telemetry import Libraries, Logger
    from ctxsnip.ui.mount import Page

    log = Logger("json" if as_json else "text")
    logging.getLogger().addHandler(Libraries(log))
    proxy = Proxy(config, log, tokens, Page)
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def stopping(*_: object) -> None:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_DFL)  # a second one does not wait for open streams
        loop.call_soon_threadsafe(stop.set)

    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, stopping)
    async with proxy.serving(grace=_GRACE_SECONDS, alone=True):
        log.say("info", f"ctxsnip is listening on {proxy.url}, with its tools at {proxy.url}/mcp", url=proxy.url)
        if proxy.page_url and not as_json:  # logs get collected, and this address is a secret
            log.say("info", f"Its page is at {proxy.page_url}")
        await stop.wait()
        log.say("info", "ctxsnip stops once open requests have ended. Interrupt it again to stop now.")


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=examples(
        ("ctxsnip run claude", "start Claude Code, with /ctxsnip in it"),
        ("ctxsnip run codex resume --last", "what follows the program's name is its own"),
        ("ctxsnip run --shadow opencode", "change nothing, and see what would have been saved"),
        ("ctxsnip run --own-tools python agent.py", "any program that uses a provider's SDK"),
    ),
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- PROGRAM [ARGS]...")
@click.option(
    "--plugin/--no-plugin",
    default=True,
    envvar="CTXSNIP_PLUGIN",
    help="Show cuts and offer /ctxsnip inside the client, as by default.",
)
@proxy_options
def run(config: ProxyConfig, command: tuple[str, ...], plugin: bool) -> None:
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
    start = Start(program, command[1:], dict(os.environ), Path.cwd(), upstream_flag(), config.sign_aws)
    if plugin:
        config = replace(config, plugin_secret=secrets.token_urlsafe(24))
    again = ["ctxsnip", *sys.argv[1 : -len(command)], command[0]]
    process.leave(launch(start, config, _say, again))


def _say(text: str) -> None:
    say(f"ctxsnip: {text}", err=True)
