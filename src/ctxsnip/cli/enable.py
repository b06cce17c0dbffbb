"""ctxsnip enable and disable"""

import os
from collections.abc import Iterator

import click

from ctxsnip.cli.options import proxy_options
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import ProxyConfig


@click.command()
@click.argument("client", metavar="claude")
@click.option("--port", type=click.IntRange(1, 65535), help="The proxy's port, in place of a free one from 17640 on.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@proxy_options
def enable(config: ProxyConfig, client: str, port: int | None, yes: bool) -> None:
    """Make plain `claude` and its IDE extensions use ctxsnip, until `ctxsnip disable`."""
    from ctxsnip.clients.always_on import switch

    if client != "claude":
        raise click.UsageError(f"Only claude can be always on. For another, use `ctxsnip run -- {client}`.")
    flags = list(_serve_flags())
    if record := switch.already_on(os.environ, config.upstream, port, flags):
        click.echo(f"ctxsnip is on already: requests go through {record.url} to {record.upstream}.")
        return
    proposal = switch.propose(os.environ, config.upstream, port, flags)
    for line in proposal.describe():
        click.echo(line)
    if not yes:
        click.confirm("Make these changes?", abort=True)
    proposal.apply()
    click.echo(f"ctxsnip is on for new sessions of {client}. Run `ctxsnip disable` before you uninstall or move it.")


def _serve_flags() -> Iterator[str]:
    """Spell the shared options out again, whichever they are, for the proxy that will run in another folder."""
    context = click.get_current_context()
    for option in context.command.params:
        value = context.params.get(option.name or "")
        if not value or option.name in ("client", "port", "yes", "upstream"):
            continue
        if option.name == "store" and ":" not in value:
            value = os.path.abspath(value)
        if isinstance(value, dict):
            value = tuple(f"{key}={each}" for key, each in value.items())
        for each in value if isinstance(value, tuple) else [value]:
            yield option.opts[0] if each is True else f"{option.opts[0]}={each}"


@click.command()
@click.argument("client", type=click.Choice(["claude"]), default="claude")
def disable(client: str) -> None:
    """Revert what `ctxsnip enable` changed, and stop its proxy. Logs are kept."""
    from ctxsnip.clients.always_on import switch
    from ctxsnip.clients.always_on.record import Installed
    from ctxsnip.clients.claude import always_on_folder

    folder = always_on_folder(os.environ)
    record = Installed.load(folder)
    if record is None:
        click.echo(f"ctxsnip is not enabled for {client}.")
        return
    for line in switch.disable(folder, record):
        click.echo(line)
    click.echo(f"ctxsnip is off. Restart any session of {client} that is still open.")
    try:
        for line in switch.left_behind(record):
            click.echo(f"ctxsnip: {line}", err=True)
    except CtxsnipError as error:  # it is off all the same
        click.echo(f"ctxsnip: could not check whether any conversation needs its cuts: {error}", err=True)
