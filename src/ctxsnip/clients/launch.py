"""One client behind one private proxy, from start to exit."""

import logging
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ctxsnip.clients import network, plugins, process
from ctxsnip.clients.keys import KeyCheck
from ctxsnip.clients.plan import Start, Untouched
from ctxsnip.clients.registry import configured, plan_for
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.reports.status import Outcome, outcome
from ctxsnip.reports.wording import count, gain, saving
from ctxsnip.store.files import FileStore

_WITH_CREDENTIAL = re.compile(r"[\w+]+://.*[@?].*")


def launch(start: Start, config: ProxyConfig, say: Callable[[str], None], again: Sequence[str]) -> int:
    """Return the client's status, as `process.run` does. Nothing is said while the client runs.

    `again` is the command line that led here, up to the client's own arguments.
    """
    try:
        plan = plan_for(start)
    except Untouched as reason:
        if start.upstream and reason.would_use_upstream:
            raise CtxsnipError(f"--upstream cannot take effect: {reason}.") from reason
        if str(reason):
            say(f"{reason}, so it starts without ctxsnip.")
        return process.run([start.program, *start.args], start.env)

    from ctxsnip.proxy.server import running

    os.environ.update(plan.network)
    # With no handler, a library's log lines would be printed over the client's screen.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    check = KeyCheck(plan.moved, plan.place_of) if plan.moved else None
    checking = replace(configured(config, plan), check_caller=check)
    with running(checking) as proxy, tempfile.TemporaryDirectory(prefix="ctxsnip-") as private:
        command = plan.command(proxy.url, Path(private))
        if plan.interactive and config.plugin_secret:
            plugins.write(plan.client, folder := Path(private, "plugin"), proxy.url, config.plugin_secret, warns=True)
            command = plan.interactive.with_plugin(command, folder)
        env = {**start.env, **command.env, **network.for_nested_runs(plan, proxy.url, start.env)}
        # For `!ctxsnip undo`. A database's address may hold a password, which the model's commands would see.
        if plan.has_tools and config.store and isinstance(proxy.store, FileStore):
            env["CTXSNIP_STORE"] = os.path.abspath(proxy.store.folder)
        status = process.run([start.program, *command.args], env)
    try:
        found = (outcome(proxy.store, key, config.options, since=proxy.started_at) for key in proxy.served)
        outcomes = [each for each in found if each]
        lines = list(summary(outcomes, config))
        if plan.interactive:
            lines.append(_resuming([*again, *plan.interactive.resume], outcomes))
    except CtxsnipError as error:  # the exit status stays the client's
        lines = [str(error)]
    for line in (*(f"warning: {warning}" for warning in proxy.warnings), *lines):
        say(line)
    return status


def summary(outcomes: Sequence[Outcome], config: ProxyConfig) -> Iterator[str]:
    if not outcomes:
        yield "no conversation was logged. If there was one, `ctxsnip doctor` checks the set-up."
        return
    # Subagents that were left alone would bury the rest.
    listed = [each for each in outcomes if each.cuts or each.earlier_cuts] or [_foremost(outcomes)]
    for each in listed:
        yield f"{_cuts(each)}{_saving(each, shadow=config.options.shadow)}. Log: {each.location}"
    if others := len(outcomes) - len(listed):
        yield f"nothing was cut in {count(others, 'other conversation')}."
    if not (config.own_tools or config.options.shadow or any(each.can_recall for each in outcomes)):
        yield (
            "the program has no `recall` tool, so little can be cut. `ctxsnip run --own-tools` gives it one, "
            "unless it reads its commands out of the model's words."
        )
    yield from rescues(outcomes, config.store)


def rescues(outcomes: Iterable[Outcome], store: object) -> Iterator[str]:
    # A database's URL may hold a password.
    where = ["--store", "URL" if "://" in str(store) else str(store)] if store else []
    for each in outcomes:
        if each.needs_cuts:
            yield (
                f"conversation {each.key} fits its window only thanks to the cuts. To go on with it without ctxsnip:\n"
                f"  {shlex.join(['ctxsnip', 'snip', each.key, '--export', *where])}"
            )


def _foremost(outcomes: Sequence[Outcome]) -> Outcome:
    """The conversation that the user had before them last."""
    return next((each for each in reversed(outcomes) if not each.parent), outcomes[-1])


def _resuming(command: Sequence[str], outcomes: Sequence[Outcome]) -> str:
    # A second log of one session has its dialect after a dot.
    session = _foremost(outcomes).key.partition(".")[0] if outcomes else "ID"
    words = [_WITH_CREDENTIAL.sub("URL", word) for word in (*command, session)]
    return f"the client's own command would resume without ctxsnip. Use this one:\n  {shlex.join(words)}"


def _saving(outcome: Outcome, *, shadow: bool) -> str:
    if shadow and (outcome.totals.is_shadow or not outcome.earlier_cuts):
        return f" (shadow mode: {saving(outcome.totals)})"
    if gain(outcome.totals):
        return f". In all, this conversation has {saving(outcome.totals)}"
    return f". There is {saving(outcome.totals)}" if outcome.cuts or outcome.earlier_cuts else ""


def _cuts(outcome: Outcome) -> str:
    earlier = f"{count(outcome.earlier_cuts, 'earlier cut')} still in force"
    if not outcome.cuts:
        return f"nothing new was cut, with {earlier}" if outcome.earlier_cuts else "nothing was cut"
    done = [f"removed {count(outcome.messages_removed, 'message')}"] if outcome.messages_removed else []
    if outcome.results_cleared:
        done.append(f"cleared {count(outcome.results_cleared, 'result')}")
    freed = f"freed {count(outcome.tokens_freed, 'token')}"
    said = f"{count(outcome.cuts, 'cut')} {', '.join(done)}{' and ' if done else ''}{freed}"
    return f"{said}, with {earlier}" if outcome.earlier_cuts else said
