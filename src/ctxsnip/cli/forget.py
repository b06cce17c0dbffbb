"""ctxsnip forget"""

import os
import sys
from typing import TYPE_CHECKING

import click

from ctxsnip.cli.ages import seconds_in
from ctxsnip.cli.naming import command_line, json_option, own_log, with_store
from ctxsnip.cli.terminal import print_json, say
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.reports.escape import printable

if TYPE_CHECKING:
    from ctxsnip.store.base import Store


def _age(_: click.Context, __: click.Parameter, given: str | None) -> float | None:
    seconds = None if given is None else seconds_in(given)
    if given is not None and seconds is None:
        raise click.BadParameter("write a number of days, or an age such as 12h, 30d or 4w")
    return seconds


@click.command()
@click.argument("conversation", required=False)
@click.option(
    "--older-than",
    "--keep-days",
    "age",
    callback=_age,
    metavar="AGE",
    help="Every conversation not written to for this long: days, or 12h, 30d, 4w.",
)
@click.option("-y", "--yes", "--force", is_flag=True, help="Delete even the latest, or what fits only thanks to cuts.")
@click.option("--dry-run", is_flag=True, help="Say what would be deleted.")
@json_option
@with_store
def forget(
    store: "Store", conversation: str | None, age: float | None, yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Delete a conversation's log for good, or all those older than an age.

    Its subagents' logs go with it. The client's own transcripts are never touched.
    """
    from ctxsnip.reports import wording
    from ctxsnip.reports.lookup import Log, find
    from ctxsnip.reports.outcome import outcome
    from ctxsnip.reports.overview import opening
    from ctxsnip.store import retention

    if conversation is not None and age is not None:
        raise click.UsageError("Name a conversation or an age, not both.")
    if age is None:
        log = own_log(find(store, conversation), "forget")
        store, keys, file = log.store, [log.key], log.file
        if not yes and opening(store, log.key)[0] is None:
            raise CtxsnipError(f"{store.where(log.key)} does not begin as a log of ctxsnip's. --yes deletes it anyway.")
        if conversation is None and not (yes or dry_run or _agrees(f"Delete the latest conversation, {log.key}?")):
            raise CtxsnipError(f"Nothing was deleted. To delete the latest conversation, name it: {log.key}")
    else:
        keys, file = [each.key for each in retention.older_than(store, age)], ""

    # The export reads the log, so this must be said while there still is one.
    needy = [key for key in keys if (found := outcome(store, key)) and found.needs_cuts]
    for key in needy:
        say(f"{key} fits its model's window only thanks to ctxsnip's cuts. To go on with it without ctxsnip:", err=True)
        say(f"  {command_line('snip', Log(store, key, file), '--export')}", err=True)
    kept = needy if needy and not (yes or dry_run or _agrees("That needs the log. Delete it all the same?")) else []
    going = [key for key in keys if key not in kept]
    if going and age is None:
        going += [each.key for each in retention.subagents_of(store, going[0])]
    sizes = {each.key: each.size for each in store.listing()}
    sizes |= {keys[0]: os.path.getsize(file)} if file else {}  # a renamed file is not listed under its key
    freed = sum(sizes.get(key, 0) for key in going)
    for key in () if dry_run else going:
        store.delete(key)

    if as_json:
        print_json({"deleted": going, "kept": kept, "disk_bytes": freed, "dry_run": dry_run})
    elif going or not kept:
        verb = "Would delete" if dry_run else "Deleted"
        names = [file if file and key == keys[0] else key for key in going]
        say("\n".join([*names, f"{verb} {wording.count(len(going), 'conversation')}, {wording.disk(freed)}."]))
    if kept:
        raise CtxsnipError(f"Kept {', '.join(kept)}. Export first if you need to, then add --yes to delete.")


def _agrees(question: str) -> bool:
    return sys.stdin.isatty() and click.confirm(printable(question), err=True)
