"""ctxsnip sessions and forget"""

import os
import sys
import time

import click

from ctxsnip.cli.completion import conversation_argument
from ctxsnip.cli.naming import command_line, title, to_change
from ctxsnip.cli.options import json_option, own_log, seconds_in, with_store
from ctxsnip.cli.terminal import (
    aligned,
    by_sign,
    clipped,
    columns,
    examples,
    narrowed,
    one_line,
    page,
    print_json,
    say,
    styled,
    width_of,
)
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.reports import wording
from ctxsnip.reports.escape import printable
from ctxsnip.reports.lookup import Log
from ctxsnip.reports.overview import Listed, Overview, opening
from ctxsnip.store import relatives, retention
from ctxsnip.store.base import Store

_HEADINGS = ("ID", "UPDATED", "PROJECT", "CLIENT", "CONTEXT", "DISK", "SAVING")
_PROJECT, _CLIENT, _PROMPT = 18, 16, 20


@click.command(
    epilog=examples(("ctxsnip sessions -n 5", "the five latest"), ("ctxsnip sessions --json", "all, for a script"))
)
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="Only the latest N.")
@json_option
@with_store
def sessions(store: Store, limit: int | None, as_json: bool) -> None:
    """List conversations, the latest first, and the disk that they use."""

    overview = Overview(store)
    summaries = overview.summaries(limit)
    if as_json:
        print_json([summary.as_json() for summary in summaries])
        return
    used = wording.disk(sum(log.size for log in overview.logs))
    footer = [f"{wording.count(len(overview.logs), 'conversation')}, {used} on disk."]
    if tenants := store.tenants():
        footer.append(one_line(f"For a tenant's own, add --tenant with one of: {', '.join(tenants)}"))
    elif not summaries:
        footer = ["There are no conversations yet. Start one, as in `ctxsnip run claude`."]
    page([*_table(summaries, overview.names()), *footer])


def _table(summaries: list[Listed], names: dict[str, str]) -> list[str]:

    if not summaries:
        return []
    now = time.time()
    cells = [
        (
            one_line(names[each.log.key]),
            wording.ago(now - each.log.modified),
            clipped(one_line(each.project_name), _PROJECT) or "-",
            clipped(one_line(each.client), _CLIENT) or "-",
            wording.tokens(each.context_tokens),
            wording.disk(each.log.size),
            wording.saving(each.totals),
        )
        for each in summaries
    ]
    heading, *rows = narrowed(aligned([_HEADINGS, *cells], right=(4, 5)), spare=(5, 3, 1, 2))
    room = columns() - width_of("  ".join(heading)) - 3
    # In a narrow terminal the prompt has a line of its own.
    gap, room = ("  ", room) if room >= _PROMPT else ("\n  ", max(_PROMPT, columns() - 3))
    lines = [styled("  ".join(heading).rstrip() if "\n" in gap else "  ".join([*heading, "FIRST PROMPT"]), bold=True)]
    for each, (name, *middle, saving) in zip(summaries, rows, strict=True):
        prompt = clipped(one_line(each.prompt), room) if each.header else "(not readable as a log: `show` says why)"
        figures = [styled(name, fg="cyan"), *middle, by_sign(saving, wording.gain(each.totals))]
        lines.append("  ".join(figures) + gap + prompt)
    return [*lines, ""]


def _age(_: click.Context, __: click.Parameter, given: str | None) -> float | None:
    seconds = None if given is None else seconds_in(given)
    if given is not None and seconds is None:
        raise click.BadParameter("write a number of days, or an age such as 12h, 30d or 4w")
    return seconds


@click.command(
    epilog=examples(
        ("ctxsnip forget f6fd", "delete one conversation's log"),
        ("ctxsnip forget --older-than 30d --dry-run", "list those that are over a month old"),
    )
)
@conversation_argument
@click.option(
    "--older-than",
    "--keep-days",
    "age",
    callback=_age,
    metavar="AGE",
    help="Every conversation not written to for this long: days, or 12h, 30d, 4w.",
)
@click.option("--forks", is_flag=True, help="Also the conversations that hold a copy of part of it.")
@click.option("-y", "--yes", "--force", is_flag=True, help="Delete even what it would ask about first.")
@click.option("--dry-run", is_flag=True, help="Say what would be deleted.")
@json_option
@with_store
def forget(
    store: Store, conversation: str | None, age: float | None, forks: bool, yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Delete a conversation's log for good, or all those older than an age.

    Its subagents' logs go with it. A fork holds a copy of the part that it shares, so forks are listed. The client's
    own transcripts are never touched.
    """
    from ctxsnip.reports.status import outcome

    if conversation is not None and age is not None:
        raise click.UsageError("Name a conversation or an age, not both.")
    if forks and age is not None:
        raise click.UsageError("--forks goes with one conversation, not with an age.")
    copies = []
    if age is None:
        log = own_log(to_change(store, conversation), "forget")
        store, keys, file = log.store, [log.key], log.file
        if not yes and opening(store, log.key)[0] is None:
            raise CtxsnipError(f"{store.where(log.key)} does not begin as a log of ctxsnip's. --yes deletes it anyway.")
        if conversation is None and not (yes or dry_run or _agrees(f"{title(log)}\nDelete it?")):
            raise CtxsnipError(f"Nothing was deleted. To delete that conversation, name it: {log.key}")
        copies = relatives.forks_of(store, log.key)
        keys, copies = (keys + copies, []) if forks else (keys, copies)
        for doubt in () if yes or dry_run else filter(None, (relatives.strangers_in(store, key) for key in keys)):
            if not _agrees(f"{doubt}\nDelete them all?"):
                raise CtxsnipError(f"{doubt} Nothing was deleted. --yes deletes them all.")
    else:
        keys, file = [each.key for each in retention.older_than(store, age)], ""

    # The export reads the log, so this must be said while there still is one.
    needy = [key for key in keys if (found := outcome(store, key)) and found.needs_cuts]
    for key in needy:
        say(f"{key} fits its model's window only thanks to ctxsnip's cuts. To go on with it without ctxsnip:", err=True)
        say(f"  {command_line('snip', Log(store, key, file if key == keys[0] else ''), '--export')}", err=True)
    if needy:
        say(
            "The export holds what the model sees now. What was cut can be recalled only while the log is kept.",
            err=True,
        )
    kept = needy if needy and not (yes or dry_run or _agrees("That needs the log. Delete it all the same?")) else []
    going = [key for key in keys if key not in kept]
    if age is not None:
        copies = relatives.forks_of(store, *going)
    elif going:
        going = list(dict.fromkeys([*going, *relatives.logs_of(store, going)]))
    sizes = {each.key: each.size for each in store.listing()}
    sizes |= {keys[0]: os.path.getsize(file)} if file else {}  # a renamed file is not listed under its key
    freed = sum(sizes.get(key, 0) for key in going)
    for key in () if dry_run else going:
        store.delete(key)

    if as_json:
        print_json({"deleted": going, "kept": kept, "forks": copies, "disk_bytes": freed, "dry_run": dry_run})
    elif going or not kept:
        verb = "Would delete" if dry_run else "Deleted"
        names = [file if file and key == keys[0] else key for key in going]
        say("\n".join([*names, f"{verb} {wording.count(len(going), 'conversation')}, {wording.disk(freed)}."]))
    if copies and going and not as_json:
        _tell_of_copies(store, copies)
    if kept:
        raise CtxsnipError(f"Kept {', '.join(kept)}. Export first if you need to, then add --yes to delete.")


def _tell_of_copies(store: Store, copies: list[str]) -> None:
    say(f"A copy of part of that stays in {wording.count(len(copies), 'other conversation')}, through a fork:")
    for log in (Log(store, key) for key in copies):
        say(f"  {title(log)}\n    To delete that too: {command_line('forget', log)}")


def _agrees(question: str) -> bool:
    return sys.stdin.isatty() and click.confirm(printable(question), err=True)
