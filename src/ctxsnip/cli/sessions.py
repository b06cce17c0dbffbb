"""ctxsnip sessions"""

import time
from typing import TYPE_CHECKING

import click

from ctxsnip.cli.naming import json_option, with_store
from ctxsnip.cli.terminal import (
    aligned,
    by_sign,
    clipped,
    columns,
    narrowed,
    one_line,
    page,
    print_json,
    styled,
    width_of,
)

if TYPE_CHECKING:
    from ctxsnip.reports.overview import Summary
    from ctxsnip.store.base import Store

_HEADINGS = ("ID", "UPDATED", "PROJECT", "CLIENT", "CONTEXT", "DISK", "SAVING")
_PROJECT, _CLIENT, _PROMPT = 18, 16, 20


@click.command()
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="Only the latest N.")
@json_option
@with_store
def sessions(store: "Store", limit: int | None, as_json: bool) -> None:
    """List conversations, the latest first, and the disk that they use."""
    from ctxsnip.reports import wording
    from ctxsnip.reports.overview import Overview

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


def _table(summaries: list["Summary"], names: dict[str, str]) -> list[str]:
    from ctxsnip.reports import wording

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
