"""A conversation's figures, rounds and cuts, as the page first gets them. It holds no text, and reads no message."""

from ctxsnip.conversation.reader import Record
from ctxsnip.core.codec import Json
from ctxsnip.reports import wording
from ctxsnip.reports.charts import growth_of
from ctxsnip.reports.cuts import Made, cuts_in
from ctxsnip.reports.escape import printable
from ctxsnip.reports.scrollback import Scrollback
from ctxsnip.reports.status import Status


def outline_of(scrollback: Scrollback, title: str) -> Json:
    standing, status, groups = scrollback.standing, Status(scrollback.standing), scrollback.groups
    header, totals = standing.header, status.totals
    growth = growth_of(standing, shadow=totals.is_shadow)
    records = [record for group in groups for record in group.records]
    places = {record.uuid: index for index, group in enumerate(groups) for record in group.records}
    waiting = {uuid for edit in standing.waiting for uuid in (edit.uuid, *edit.snip_metadata.undoes)}
    cleared_by = {uuid: cut.uuid for cut in standing.in_force for uuid in cut.snip_metadata.cleared}
    about = (header.project, header.client, standing.head.model, standing.key) if header else ()
    return {
        "prompt": printable(title),
        "about": [printable(each) for each in about if each],
        "faults": [printable(fault) for fault in status.faults or _gaps(records, places)],
        "paused": standing.paused,
        "waiting": len(standing.waiting),
        "context": status.context_tokens,
        "totals": totals.as_json() | {"priced": totals.is_priced, "shadow": totals.is_shadow},
        "saving": wording.saving(totals),
        "besides": wording.besides(totals),
        "stopped": list(status.stopped.values()),
        "gain": wording.gain(totals),
        "chart": {
            "tokens": [growth.tokens, growth.tokens_without],
            "dollars": [growth.dollars, growth.dollars_without],
            "rounds": [places.get(uuid) for uuid in growth.replies],
        },
        "cuts": [
            _cut(made, places)
            | {
                "round": places.get(made.cut.boundary.parent_uuid or "", len(groups) - 1),
                "request": growth.first_under.get(made.cut.boundary.uuid),
                "waits": made.cut.boundary.uuid in waiting,
            }
            for made in cuts_in(standing, records)
        ],
        "rounds": [
            (
                group.key,
                group.uuid,
                len(group.records),
                scrollback.tokens(*group.records),
                group.removed_by,
                next((cleared_by.get(record.uuid) for record in group.records if record.cleared), None),
                group.pinned,
            )
            for group in groups
        ],
    }


def _cut(made: Made, places: dict[str, int]) -> Json:
    cut, change = made.cut, made.cut.boundary.snip_metadata
    first = min((places[uuid] for uuid in (*change.removed_uuids, *change.cleared) if uuid in places), default=None)
    words = {"reason": change.reason, "by": cut.chooser, "summary": cut.summary}
    return made.as_json() | {name: printable(text) for name, text in words.items()} | {"first": first}


def _gaps(records: list[Record], places: dict[str, int]) -> list[str]:
    """A line that is missing leaves every other one readable."""
    orphans = (record for record in records if record.parent_uuid and record.parent_uuid not in places)
    return [
        f"The log lacks the message before {each.id}, so what came earlier is shown as rewound." for each in orphans
    ]
