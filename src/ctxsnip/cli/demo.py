"""ctxsnip demo"""

import click


@click.command()
def demo() -> None:
    """Watch a scripted model snip and recall. Needs no key and no network."""
    from rich.console import Console

    from ctxsnip.demo.walkthrough import play

    play(Console(highlight=False))
