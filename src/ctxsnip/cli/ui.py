"""ctxsnip ui"""

from typing import TYPE_CHECKING

import click

from ctxsnip.cli.naming import own_log, with_store

if TYPE_CHECKING:
    from ctxsnip.store.base import Store


@click.command()
@click.argument("conversation", required=False)
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, any free port.")
@click.option("--open", "launch", is_flag=True, help="Also open it in your browser.")
@with_store
def ui(store: "Store", conversation: str | None, port: int, launch: bool) -> None:
    """Serve a local page to watch and steer conversations, and print its address.

    The address holds a secret that is new each time. Whoever has it can read every conversation.
    """
    from urllib.parse import quote

    from ctxsnip.reports.lookup import find
    from ctxsnip.ui.alone import serve_alone

    place = ""
    if conversation:
        log = own_log(find(store, conversation), "ui")
        store, place = log.store, f"#{quote(log.key)}"

    def announce(url: str) -> None:
        click.echo(url + place)
        click.echo("Keep that address to yourself. Press Ctrl-C to stop.", err=True)
        if launch:
            click.launch(url + place)

    serve_alone(store, port, announce)
