"""ctxsnip enable and disable"""

import os

import click

from ctxsnip.cli.options import flags_given, proxy_options, upstream_flag
from ctxsnip.cli.terminal import examples
from ctxsnip.clients.always_on.record import CLIENTS, Installed, folder_of
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import ProxyConfig


@click.command(
    epilog=examples(
        ("ctxsnip enable claude", "show the changes, ask, and make them"),
        ("ctxsnip enable codex --cutting lean", "change an option, also for the sessions that are open"),
        ("ctxsnip enable codex --reset", "forget the options of an earlier `enable`"),
    )
)
@click.argument("client", type=click.Choice(CLIENTS))
@click.option("--port", type=click.IntRange(1, 65535), help="The proxy's port, in place of a free one from 17640 on.")
@click.option("--reset", is_flag=True, help="Forget the options of an earlier `enable`.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@proxy_options
def enable(config: ProxyConfig, client: str, port: int | None, reset: bool, yes: bool) -> None:
    """Make plain claude, codex or opencode use ctxsnip, until `ctxsnip disable`.

    Run it again to change an option. Open sessions are not interrupted.
    """
    from ctxsnip.clients.always_on import switch

    proposal = switch.propose(client, os.environ, upstream_flag(), port, list(flags_given()), afresh=reset)
    for line in proposal.describe():
        click.echo(line)
    if not yes and any(proposal.changes()):
        click.confirm("Make these changes?", abort=True)
    started = proposal.apply()
    if not proposal.earlier:
        click.echo(f"ctxsnip is on for new sessions of {client}. {proposal.hookup.advice}".strip())
    else:
        click.echo("A new proxy has taken over, also for open sessions." if started else "ctxsnip is on already.")


@click.command(
    epilog=examples(
        ("ctxsnip disable", "turn it off for every client"),
        ("ctxsnip disable codex --now", "for one, and do not wait for its open sessions"),
    )
)
@click.argument("client", type=click.Choice(CLIENTS), required=False)
@click.option("--now", is_flag=True, help="Stop the proxy at once. Open sessions must then be restarted.")
def disable(client: str | None, now: bool) -> None:
    """Revert what `ctxsnip enable` changed. Its proxy stops when the last open session ends. Logs are kept."""
    from ctxsnip.clients.always_on import leftovers

    was_on, failures = False, []
    for each in [client] if client else CLIENTS:
        folder = folder_of(each, os.environ)
        try:
            if record := Installed.in_use(folder):
                was_on = True
                _disable(record, now)
            elif lines := list(leftovers.take_out(each, folder, os.environ)):
                was_on = True
                click.echo("\n".join([f"The record of what `enable` changed is gone from {folder}.", *lines]))
        except CtxsnipError as error:  # the other clients are turned off all the same
            failures.append(f"ctxsnip is still on for {each}. {error}")
    if failures:
        raise CtxsnipError("\n".join(failures))
    if not was_on:
        click.echo(f"ctxsnip is not enabled for {client or 'any client'}.")


def _disable(record: Installed, now: bool) -> None:
    from ctxsnip.clients.always_on import control, off, sessions, switch

    folder = folder_of(record.client, os.environ)
    waits = bool(not now and sessions.still_open(folder) and control.health(folder, record.port))
    if waits and not control.is_supervised(folder):  # somebody has to end it
        switch.upgrade(folder)
    with control.switching(folder):
        lines = off.revert(folder, for_new_sessions=waits)
    for line in lines:
        click.echo(line)
    if waits:
        click.echo(
            f"ctxsnip is off for new sessions of {record.client}. The proxy stops when the open ones have ended."
        )
    else:
        off.stop(folder, record.port)
        # Version 0.1.0 kept no note of its sessions.
        restart = " Restart any session that is still open." if now or record.is_from_0_1 else ""
        click.echo(f"ctxsnip is off for {record.client}.{restart}")
    try:
        for line in switch.left_behind(record):
            click.echo(f"ctxsnip: {line}", err=True)
    except CtxsnipError as error:  # it is off all the same
        click.echo(f"ctxsnip: could not check whether any conversation needs its cuts: {error}", err=True)
