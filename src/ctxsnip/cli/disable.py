"""ctxsnip disable"""

import os

import click

from ctxsnip.core.errors import CtxsnipError


@click.command()
@click.argument("client", type=click.Choice(["claude"]), default="claude")
def disable(client: str) -> None:
    """Revert what `ctxsnip enable` changed, and stop its proxy. Logs are kept."""
    from ctxsnip.clients.always_on import switch
    from ctxsnip.clients.always_on.record import Record
    from ctxsnip.clients.claude import always_on_folder

    folder = always_on_folder(os.environ)
    record = Record.load(folder)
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
