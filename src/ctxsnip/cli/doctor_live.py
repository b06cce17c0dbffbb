"""ctxsnip doctor --live"""

import sys

import click

from ctxsnip.cli.terminal import one_line, print_json, say, styled
from ctxsnip.clients.doctor.checkup import Target
from ctxsnip.clients.doctor.live.check import check
from ctxsnip.clients.doctor.live.report import BELIEFS, DEEDS, Report
from ctxsnip.core.options import Options

_COLOURS = {"held": "green", "broken": "red"}
# The exit status where no belief broke, but not all were tried.
_UNFINISHED = 3


def run(target: Target, options: Options, *, yes: bool, as_json: bool) -> int:
    """Return the exit status."""

    def agrees(cost: str) -> bool:
        say(cost, err=True)
        try:
            return yes or (sys.stdin.isatty() and click.confirm("Go ahead?", err=True))
        except click.Abort:  # Ctrl-C or Ctrl-D is a no, and its status of 1 would mean a broken belief
            return False

    found = check(target, options, agrees, discreet=as_json)
    if as_json:
        print_json(found.as_json())
    else:
        _print(found)
    return 1 if found.is_broken else _UNFINISHED if found.stopped else 0


def _print(found: Report) -> None:
    if found.verdicts:
        click.echo(styled("What ctxsnip believes of your provider", bold=True))
        for belief, words in BELIEFS.items():
            verdict = found[belief]
            _row(verdict.state, f"{words}. {verdict.evidence}")
            if verdict.detail:
                _row("", f"The provider said: {verdict.detail}")
            if setting := verdict.setting:
                _row("", f"To avoid it, put `{setting}` in your settings file, or use {setting.flag}.")
    if found.deeds:
        click.echo(styled("What the model did", bold=True))
        for deed, (did, evidence) in found.deeds.items():
            _row("yes" if did else "no", f"{DEEDS[deed]} {evidence}")
    if found.stopped:
        say(found.stopped)
    if found.detail:
        click.echo(f"  {one_line(found.detail)}")
    if found.requests:
        say(f"Requests sent: {found.requests}. Spent: about {found.spent}, of at most {found.limit}.")


def _row(state: str, text: str) -> None:
    click.echo(f"  {styled(f'{state:15}', fg=_COLOURS.get(state))} {one_line(text)}")
