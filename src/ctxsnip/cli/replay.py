"""ctxsnip replay and demo: the two ways to try it with no key"""

from dataclasses import replace
from pathlib import Path

import click

from ctxsnip.cli.options import policy_options
from ctxsnip.cli.terminal import bear_any_text, examples, one_line, print_json, say
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.facts import Lifetime
from ctxsnip.core.options import Options

_ROWS = 10


@click.command(
    epilog=examples(
        ("ctxsnip replay --days 30", "your own Claude Code and Codex history of the last month"),
        ("ctxsnip replay session.jsonl --cutting lean", "one transcript, with another setting"),
    )
)
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path, readable=False), metavar="[PATH]...")
@click.option(
    "--days", type=click.FloatRange(0, min_open=True), metavar="N", help="Only files written in the last N days."
)
@click.option("--model", metavar="NAME", help="Price every request as this model.")
@click.option("--ttl", type=click.Choice(["5m", "1h"]), help="The client's cache lifetime, if not as recorded.")
@click.option("--all", "everything", is_flag=True, help=f"List every conversation, not the {_ROWS} dearest.")
@click.option("--jobs", "-j", type=click.IntRange(1), metavar="N", help="Processes to use. By default, one a core.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@policy_options
def replay(
    paths: tuple[Path, ...],
    days: float | None,
    model: str | None,
    ttl: Lifetime | None,
    everything: bool,
    jobs: int | None,
    as_json: bool,
    options: Options,
) -> None:
    """Estimate what ctxsnip would have saved on your past conversations.

    Each PATH is a Claude Code transcript, a Codex rollout, a saved request body, or a folder of them. By default
    your own Claude Code and Codex history is used. Nothing is sent anywhere, and no transcript is changed.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    from ctxsnip.cli.replay_text import render
    from ctxsnip.replay import batch
    from ctxsnip.replay.player import Assumed

    places = paths or batch.own_folders()
    files = batch.find(paths or [folder for folder in places if folder.is_dir()], days)
    # A replay is the shadow of the past already.
    assumed = Assumed(replace(options, shadow=False), model, ttl)
    errors = Console(stderr=True)
    columns = (f"Replaying {len(files):,} files", BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    # No thread of its own refreshes the bar: the workers are forked while it shows.
    with Progress(*columns, console=errors, transient=True, auto_refresh=False, disable=not errors.is_terminal) as bar:
        task = bar.add_task("", total=sum(file.weight for file in files))
        bar.refresh()
        report = batch.replay(files, assumed, jobs, lambda file: bar.update(task, advance=file.weight, refresh=True))

    if as_json:
        print_json(report.as_json())
    else:
        shown = report.unreadable if everything else report.unreadable[:_ROWS]
        for each in shown:
            say(one_line(f"Skipped {each.path}: {each.cause}"), err=True)
        if more := len(report.unreadable) - len(shown):
            say(f"Skipped {more:,} more: --all lists them.", err=True)
        if report.played:
            bear_any_text("replace")  # one character for one, so that the columns hold
            console = Console(highlight=False)
            console.print(render(report, None if everything else _ROWS, console.width, console.options.ascii_only))
    if not report.played:
        lately = f" from the last {days:g} days" if days else ""
        where = " or ".join(map(str, places))
        raise CtxsnipError(
            f"Found no conversation{lately} to replay in {where}. Name a transcript, or a folder of them."
        )


@click.command(epilog=examples(("ctxsnip demo", "play the story in the terminal")))
@click.option("--log", "with_log", is_flag=True, help="Also show the cut as it stands in the log.")
def demo(with_log: bool) -> None:
    """Watch a scripted model snip and recall. Needs no key and no network."""
    from rich.console import Console

    from ctxsnip.demo import play

    bear_any_text("replace")
    play(Console(highlight=False), with_log=with_log)
