"""ctxsnip stats and status"""

import json
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime

import click

from ctxsnip.cli.completion import conversation_argument
from ctxsnip.cli.naming import opened, title
from ctxsnip.cli.options import json_option, own_log, seconds_in, with_store
from ctxsnip.cli.terminal import aligned, by_sign, examples, narrowed, one_line, page, print_json, styled
from ctxsnip.core.entries import seconds
from ctxsnip.core.errors import NoSuchConversation
from ctxsnip.core.totals import Totals
from ctxsnip.reports import wording
from ctxsnip.reports.lookup import NotLogged, find
from ctxsnip.reports.overhead import Spent
from ctxsnip.reports.totals import Stats, gather
from ctxsnip.reports.wording import count, dollars
from ctxsnip.store.base import Store

_NOTHING = "There were no requests in that period."
_MOST_NAMED = 6
_HEADINGS = ("DAY", "REQUESTS", "PROMPT", "WITHOUT", "OUTPUT", "COST", "WITHOUT", "SAVING")


def _moment(_: click.Context, flag: click.Parameter, given: str | None) -> float | None:
    if given is None:
        return None
    if (age := seconds_in(given)) is not None:
        return time.time() - age
    try:
        moment = datetime.fromisoformat(given)
        # A day given as the end is part of the period.
        whole_day = flag.name == "until" and len(given) <= len("2027-01-31")
        return (datetime.combine(moment, datetime.max.time()) if whole_day else moment).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter("write an age such as 12h, 7d or 4w, or a date such as 2027-01-31") from None


@click.command(
    epilog=examples(
        ("ctxsnip stats --since 7d", "the last week, over all conversations"),
        ("ctxsnip stats f6fd --json", "one conversation, with every tool that was never called"),
    )
)
@conversation_argument
@click.option("--since", "--days", callback=_moment, metavar="WHEN", help="An age (12h, 7d, 4w) or a date.")
@click.option("--until", callback=_moment, metavar="WHEN", help="The same, for the period's end.")
@json_option
@with_store
def stats(store: Store, conversation: str | None, since: float | None, until: float | None, as_json: bool) -> None:
    """Add up tokens and money by day, beside the estimate without ctxsnip.

    It counts every conversation, unless one is named. It also says what the system prompt and tools cost, which tools
    and MCP servers were never called, and when the client broke its own cache.
    """

    keys = None
    if conversation is not None:
        log = own_log(find(store, conversation), "stats")
        store, keys = log.store, [log.key]
    found = gather(store, keys, since or 0, until or math.inf)
    if as_json:
        print_json(found.as_json())
    else:
        page([*_table(found), "", *_remarks(found), *_overhead(found)] if found.days else [_NOTHING])


def _table(found: Stats) -> Iterator[str]:

    def cells(name: str, totals: Totals, output: int) -> list[str]:
        sizes = map(wording.tokens, (totals.prompt_tokens, totals.prompt_tokens_without, output))
        money = (
            wording.dollars(each) if totals.is_priced else "-" for each in (totals.dollars, totals.dollars_without)
        )
        return [name, f"{totals.requests:,}", *sizes, *money, wording.saving(totals)]

    periods = [(day.isoformat(), totals, found.output_tokens[day]) for day, totals in found.days.items()]
    periods.append(("Total", found.total, found.output_tokens.total()))
    table = aligned([_HEADINGS, *(cells(*each) for each in periods)], right=range(1, 7))
    heading, *rows = narrowed(table, spare=(4, 1, 3, 2))
    yield styled("  ".join(heading).rstrip(), bold=True)
    for (*figures, saving), (_, totals, _) in zip(rows, periods, strict=True):
        yield "  ".join([*figures, by_sign(saving.rstrip(), wording.gain(totals))])


def _remarks(found: Stats) -> Iterator[str]:

    total = found.total
    yield (
        f"{count(found.conversations, 'conversation')}. Costs are reported usage at list prices; "
        "WITHOUT is an estimate of the same requests with no ctxsnip."
    )
    if round(lifetime := total.dollars_saved_by_lifetime, 4):
        cuts = dollars(total.dollars_saved - lifetime)
        yield f"Cuts account for {cuts} of the saving, and the cache's lifetime for {dollars(lifetime)}."
    if total.compactions_avoided > 0:
        yield f"Cuts avoided {count(total.compactions_avoided, 'compaction')} that the client alone would have made."
    if share := wording.thinking(total.thinking_tokens_saved, total.tokens_saved):
        yield f"Dropped thinking comes to {wording.tokens(total.thinking_tokens_saved)} prompt tokens, {share}."
    if total.shadow_dollars_saved:
        amount = wording.gain(total) if total.is_shadow else total.shadow_dollars_saved
        would = f"{'lost' if amount < 0 else 'saved'} {dollars(abs(amount))}"
        avoided = total.shadow_compactions_avoided
        would += f", and avoided {count(avoided, 'compaction')}" if avoided else ""
        yield f"Where it ran in shadow mode, ctxsnip would have {would}."
    if share := wording.thinking(dropped := total.shadow_thinking_tokens_saved, total.shadow_tokens_saved):
        yield f"The thinking that it would have dropped comes to {wording.tokens(dropped)} prompt tokens, {share}."
    if total.estimated_requests:
        yield f"{count(total.estimated_requests, 'request')} came back with no usage, which was estimated."
    if total.unpriced_requests:
        yield f"{count(total.unpriced_requests, 'request')} had no known price, and no cost is counted there."


def _overhead(found: Stats) -> Iterator[str]:
    overhead, total = found.overhead, found.total

    def size(tokens: float, money: float) -> str:
        return dollars(money) if total.is_priced else f"{wording.tokens(tokens)} tokens"

    def listed(title: str, spent: dict[str, Spent]) -> str:
        names = [f"{one_line(name)} ({size(each.tokens, each.dollars)})" for name, each in spent.items()]
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        whole = size(sum(each.tokens for each in spent.values()), sum(each.dollars for each in spent.values()))
        return f"{title} never called, {whole} in all: {', '.join(names[:_MOST_NAMED])}{more}."

    head = overhead.head
    if head.tokens:
        share = head.dollars / total.dollars if total.dollars else head.tokens / max(1, total.prompt_tokens)
        each, whole = wording.tokens(head.tokens / head.requests), "bill" if total.dollars else "prompts"
        yield (
            f"\nThe system prompt and tools are about {each} tokens a request, "
            f"and cost {size(head.tokens, head.dollars)}: {share:.0%} of the {whole}."
        )
    yield from (listed(*kind) for kind in zip(("MCP servers", "Tools"), overhead.unused(), strict=True) if kind[1])
    if overhead.undeclared:
        yield f"{count(overhead.undeclared, 'request')} came from a ctxsnip that did not log which tools were declared."
    if breaks := overhead.breaks:
        lost = size(sum(each.tokens for each in breaks), sum(each.dollars for each in breaks))
        causes = ", ".join(
            f"{cause} ({times})" for cause, times in Counter(each.cause for each in breaks).most_common()
        )
        last = max(breaks, key=lambda each: each.timestamp)
        when = wording.ago(time.time() - seconds(last.timestamp))
        yield f"The client broke its own cache {count(len(breaks), 'time')}, which cost {lost}. It {causes}."
        yield one_line(f"The last time was {when}, in {last.conversation}.")


@click.command(
    epilog=examples(
        ("ctxsnip status -v", "also why no cut is being made, and what is pinned"),
        ("ctxsnip status --stdin", "as the command of Claude Code's status line"),
    )
)
@conversation_argument
@click.option(
    "-v", "--verbose", is_flag=True, help="Add the conversation's name, why no cut is made, and pinned files."
)
@click.option("--stdin", is_flag=True, help="Take the conversation from the JSON that Claude Code gives a status line.")
@json_option
@with_store
def status(store: Store, conversation: str | None, verbose: bool, stdin: bool, as_json: bool) -> None:
    """Print one line: context size, saving, last cut, what is stale, any fault.

    It also says when the client is bypassing ctxsnip. With --stdin, what is stale is left out, to be quick.
    """
    from ctxsnip import steering
    from ctxsnip.transcripts.detect import in_bulk

    session = _session_id() if stdin else None
    try:
        log = own_log(find(store, session or conversation), "status")
        with in_bulk():
            found = steering.status_of(opened(log), weighed=verbose or not stdin)
    except NoSuchConversation as error:
        if conversation:
            raise
        _without_a_log(
            *((error.client, error.session) if isinstance(error, NotLogged) else ("claude", session)), as_json
        )
        return
    if as_json:
        print_json(found.as_json())
    elif verbose:
        click.echo("\n".join(map(one_line, [title(log), *found.lines(time.time())])))
    else:
        click.echo(one_line(f"ctxsnip: {found.line(time.time())}"))


def _without_a_log(client: str, session: str | None, as_json: bool) -> None:
    """A status bar asks before the first request too."""
    from ctxsnip.reports.status import BYPASSED, way_back
    from ctxsnip.transcripts.since import news

    # Under `run`, a transcript that is older than any log has just been resumed or forked.
    if not session or os.environ.get("CTXSNIP_BEHIND") or news(client, session, 0) != "bypassed":
        click.echo("null" if as_json else "ctxsnip: no conversation yet")
    elif as_json:
        print_json({"id": session, "bypassed": True})
    else:
        click.echo(one_line(f"ctxsnip: {BYPASSED}, or its log is in another store. {way_back(client, session)}"))


def _session_id() -> str:
    try:
        return str(json.load(sys.stdin)["session_id"])
    except (ValueError, LookupError, TypeError):
        raise click.UsageError("--stdin takes a JSON object with a session_id.") from None
