"""One client behind one private proxy, from start to exit."""

import logging
import os
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ctxsnip.clients import network, process
from ctxsnip.clients.plan import Start, Untouched
from ctxsnip.clients.registry import configured, plan_for
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.reports.status import Outcome, outcome
from ctxsnip.reports.wording import count, saving


def launch(start: Start, config: ProxyConfig, say: Callable[[str], None]) -> int:
    """Return the client's status, as `process.run` does. Nothing is said while the client runs."""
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
    with running(configured(config, plan)) as proxy, tempfile.TemporaryDirectory(prefix="ctxsnip-") as private:
        command = plan.command(proxy.url, Path(private))
        env = {**start.env, **command.env, **network.for_nested_runs(plan, proxy.url, start.env)}
        status = process.run([start.program, *command.args], env)
    try:
        found = (outcome(proxy.store, key, config.options, since=proxy.started_at) for key in proxy.served)
        lines = list(summary([each for each in found if each], config))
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
    listed = [each for each in outcomes if each.cuts] or outcomes[:1]
    for each in listed:
        shadow = f" (shadow mode: {saving(each.totals)})" if config.options.shadow else ""
        yield f"{_cuts(each)}{shadow}. Log: {each.location}"
    if others := len(outcomes) - len(listed):
        yield f"nothing was cut in {count(others, 'other conversation')}."
    if not (config.own_tools or config.options.shadow or any(each.can_recall for each in outcomes)):
        yield "the program has no `recall` tool, so little can be cut. `ctxsnip run --own-tools` gives it one."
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


def _cuts(outcome: Outcome) -> str:
    if not outcome.cuts:
        return "nothing was cut"
    done = [f"removed {count(outcome.messages_removed, 'message')}"] if outcome.messages_removed else []
    if outcome.results_cleared:
        done.append(f"cleared {count(outcome.results_cleared, 'result')}")
    freed = f"freed {count(outcome.tokens_freed, 'token')}"
    return f"{count(outcome.cuts, 'cut')} {', '.join(done)}{' and ' if done else ''}{freed}"
