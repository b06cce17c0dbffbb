"""ctxsnip serve"""

import asyncio
import signal
from dataclasses import replace

import click

from ctxsnip.cli.options import proxy_options
from ctxsnip.proxy.config import ProxyConfig

# As long as providers let one response take.
_GRACE_SECONDS = 3600


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8787, show_default=True)
@click.option("--only-declared", is_flag=True, hidden=True)
@click.option("--client", default="", hidden=True)
@proxy_options
def serve(config: ProxyConfig, port: int, only_declared: bool, client: str) -> None:
    """Run the proxy, with both tools at /mcp."""
    asyncio.run(_serve(replace(config, port=port, only_declared=only_declared, client=client, project="")))


async def _serve(config: ProxyConfig) -> None:
    from ctxsnip.proxy.server import Proxy

    proxy = Proxy(config, lambda text: click.echo(f"ctxsnip: {text}", err=True))
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def stopping(*_: object) -> None:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_DFL)  # a second one does not wait for open streams
        loop.call_soon_threadsafe(stop.set)

    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, stopping)
    async with proxy.serving(grace=_GRACE_SECONDS):
        click.echo(f"ctxsnip is listening on {proxy.url}, with its tools at {proxy.url}/mcp", err=True)
        await stop.wait()
