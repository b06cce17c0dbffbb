"""A conversation request by request: its size and cost with and without ctxsnip, and where the cuts fell."""

from dataclasses import dataclass, field

from ctxsnip.conversation.reader import Standing
from ctxsnip.reports.totals import Totals, shares


@dataclass(slots=True)
class Growth:
    """The lists have one item a request. Money is a running total."""

    tokens: list[int] = field(default_factory=list)
    tokens_without: list[int] = field(default_factory=list)
    dollars: list[float] = field(default_factory=list)
    dollars_without: list[float] = field(default_factory=list)
    # The first message of each response.
    replies: list[str] = field(default_factory=list)
    # By edit, the first request that was sent under it.
    first_under: dict[str, int] = field(default_factory=dict)


def growth_of(standing: Standing, *, shadow: bool = False) -> Growth:
    """In `shadow` mode the real requests are those without ctxsnip, and the estimate is the one with it."""
    growth, total = Growth(), Totals()
    for index, (response, tally, share) in enumerate(shares(standing.responses)):
        total += share
        size = response.prompt
        growth.tokens.append(size - share.shadow_tokens_saved if shadow else size)
        growth.tokens_without.append(tally.plain_prompt or size)
        growth.dollars.append(round(total.dollars - total.shadow_dollars_saved if shadow else total.dollars, 5))
        growth.dollars_without.append(round(total.dollars_without, 5))
        growth.replies.append(next(iter(response.message_uuids), ""))
        view = response.view
        while view in standing.edits and view is not None and view not in growth.first_under:
            growth.first_under[view] = index
            view = standing.edits[view].previous
    return growth
