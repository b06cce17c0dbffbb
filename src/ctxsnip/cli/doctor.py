"""ctxsnip doctor"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict

import click

from ctxsnip.cli.completion import offering
from ctxsnip.cli.options import json_option, own_log, policy_options, settings, store_option
from ctxsnip.cli.terminal import bear_any_text, examples, one_line, print_json, say, styled
from ctxsnip.clients.doctor.findings import Finding, note, problem
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import Options
from ctxsnip.prices.clients import CODING_AGENTS

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


@click.command(
    epilog=examples(
        ("ctxsnip doctor", "check every coding agent that is installed"),
        ("ctxsnip doctor --why", "why has nothing been cut?"),
        ("ctxsnip doctor claude --live", "try cuts on your own provider, for some cents"),
        ("ctxsnip doctor openai --model gpt-5.5 --live --json", "the same for a program, to paste into a bug report"),
    )
)
@click.argument("client", type=click.Choice([*CODING_AGENTS, "anthropic", "openai"]), required=False)
@click.option("--upstream", metavar="URL", help="Check this base URL, in place of the client's own.")
@click.option("--model", help="Check this model, in place of the client's own.")
@click.option("--responses", is_flag=True, help="With `openai`: check Responses, in place of Chat Completions.")
@click.option(
    "--live", is_flag=True, help="Try tags, cuts and the cache on your provider. It names the cost, and asks."
)
@click.option("--port", type=click.IntRange(1, 65535), help="Check that `ctxsnip serve` could use this port.")
@click.option(
    "--why",
    "--conversation",
    metavar="[CONVERSATION]",
    is_flag=False,
    flag_value="",
    default=None,
    shell_complete=offering(),
    help="Say why nothing has been cut in a conversation, by default the latest.",
)
@click.option("-y", "--yes", is_flag=True, help="Agree to the cost of --live, or else of one real request.")
@json_option
@store_option
@policy_options
def doctor(
    client: str | None,
    upstream: str | None,
    model: str | None,
    responses: bool,
    live: bool,
    port: int | None,
    why: str | None,
    yes: bool,
    as_json: bool,
    store: str | None,
    options: Options,
) -> None:
    """Check the base URL, the key and the model, and that a client's traffic passes through ctxsnip.

    The default is every coding agent that is installed. `anthropic` and `openai` check those SDKs' variables.
    --live tries ctxsnip as your settings have it, and the flags for settings try it with others.
    """
    from ctxsnip.clients.doctor.checkup import Target, checkup

    clients = [client] if client else [each for each in CODING_AGENTS if shutil.which(each) and why is None]
    if upstream and not client:
        # Every installed client would show its key to that one server.
        raise CtxsnipError("Name the client that --upstream is meant for, as in `ctxsnip doctor claude`.")
    if responses and client != "openai":
        raise click.UsageError("--responses goes with `openai` only. A coding agent chooses for itself.")
    signs = settings().values().get("sign_aws", False)
    targets = [Target(each, upstream, model, responses, signs) for each in clients]
    bear_any_text()
    if live:
        from ctxsnip.cli import doctor_live

        if port or why is not None:
            raise click.UsageError("--live does not go with --port or --why.")
        if len(targets) != 1:
            raise click.UsageError("Name the client whose key is to be used, as in `ctxsnip doctor claude --live`.")
        sys.exit(doctor_live.run(targets[0], options, yes=yes, as_json=as_json))

    def may_spend(question: str) -> bool:
        return yes or (sys.stdin.isatty() and click.confirm(f"{question} It costs money.", err=True))

    def sections() -> Iterator[tuple[str, Iterable[Finding]]]:
        yield "machine", _machine(store, port, idle=not clients and why is None)
        for each in targets:
            yield each.client, checkup(each, may_spend, insist=yes)
        if why is not None:
            yield "conversation", _conversation(why, store)

    found = []
    for title, findings in sections():
        if not as_json:
            click.echo(styled(title, bold=True))
        for finding in _to_the_end(findings):
            found.append({"subject": title, **asdict(finding)})
            if not as_json:
                _print(finding)
    if as_json:
        print_json(found)
    sys.exit(1 if any(each["level"] == "problem" for each in found) else 0)


def _machine(store: str | None, port: int | None, *, idle: bool) -> Iterator[Finding]:
    from ctxsnip.clients.doctor import machine

    yield machine.logs(store)
    yield from machine.http_proxies(os.environ)
    if port:
        yield machine.port(port)
    if idle:
        yield note("No coding agent is on the PATH.", "For a program, run `ctxsnip doctor anthropic` or `… openai`.")


def _conversation(name: str, store: str | None) -> Iterator[Finding]:
    from ctxsnip.cli.naming import opened
    from ctxsnip.clients.doctor.why import explain
    from ctxsnip.reports.lookup import find
    from ctxsnip.store.opening import open_store

    log = own_log(find(open_store(store), name or None), "doctor")
    yield from explain(opened(log))


def _to_the_end(findings: Iterable[Finding]) -> Iterator[Finding]:
    """What stops one section's checks is a finding too, and does not stop the others."""
    try:
        yield from findings
    except CtxsnipError as error:
        yield problem(str(error), "")


def _print(finding: Finding) -> None:
    click.echo(f"  {styled(f'{finding.level:8}', fg=_COLOURS[finding.level])} {one_line(finding.text)}")
    if finding.fix:
        say(f"  {'':8} {finding.fix}")
