"""ctxsnip demo"""

import click

from ctxsnip.cli.terminal import bear_any_text


@click.command()
def demo() -> None:
    """Watch a scripted model snip and recall. Needs no key and no network."""
    from rich.console import Console

    from ctxsnip.demo.walkthrough import play

    bear_any_text("replace")
    play(Console(highlight=False))
