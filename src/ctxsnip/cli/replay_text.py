"""A replay, for the terminal."""

from pathlib import Path

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from ctxsnip.cli.terminal import one_line
from ctxsnip.replay.batch import Replay
from ctxsnip.replay.player import Figures, Played
from ctxsnip.reports.wording import count, dollars, thinking, tokens

_BAR = 30
# Below this width, figures would be cut short.
_ALL_COLUMNS = 72
_CLIENTS = {"claude-code": "claude", "codex": "codex"}


def render(report: Replay, rows: int | None, width: int, ascii_only: bool = False) -> RenderableType:
    total = report.total
    title = f"{count(len(report.played), 'conversation')}, {count(total.requests, 'request')}, replayed offline"
    sections: list[RenderableType] = [
        Text(title, "bold"),
        _conversations(report.played, rows, width),
        _headline(total, "#" if ascii_only else "█", min(_BAR, max(5, width - 48))),
        _details(total),
        Text("\n".join(_remarks(report, total)), "dim"),
    ]
    client = _CLIENTS.get(report.played[0].format)
    if client and total.cost < total.plain_cost:
        sections.append(Text.assemble("Try it:  ", (f"ctxsnip run -- {client}", "bold cyan")))
    return Group(*(each for section in sections for each in ("", section)))


def _conversations(played: list[Played], rows: int | None, width: int) -> Table:
    wide = width >= _ALL_COLUMNS
    split = wide and any(each.figures.saved_by_lifetime for each in played)
    headings = ("Requests", "Without", "With", "Saved", *(("Cuts", "Cache") if split else ()), "Recalls")
    shown, room = (slice(None), min(width, 130) - (57 if split else 44)) if wide else (slice(1, 4), width - 28)
    name = Column("Conversation", no_wrap=True, overflow="ellipsis", max_width=max(12, room))
    numbers = (Column(heading, justify="right", no_wrap=True) for heading in headings[shown])
    table = Table(name, *numbers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for each in played[:rows]:
        project = one_line(each.project or Path(each.path).name.partition(".")[0])[:24]
        label = Text.assemble((project, "cyan"), " (subagent)" if each.subagent else "", "  ", one_line(each.prompt))
        table.add_row(label, *_cells(each.figures, split)[shown])
    if rest := played[rows:] if rows else []:
        table.add_row(f"{len(rest):,} more (--all)", *_cells(Replay(rest, []).total, split)[shown], style="dim")
    return table


def _cells(figures: Figures, split: bool) -> list[Text | str]:
    saved = figures.plain_cost - figures.cost
    return [
        f"{figures.requests:,}",
        dollars(figures.plain_cost),
        dollars(figures.cost),
        Text(_share(saved, figures.plain_cost), _tone(saved)),
        *(_share(part, figures.plain_cost) for part in (figures.saved_by_cuts, figures.saved_by_lifetime) if split),
        f"{figures.recalls:,}",
    ]


def _headline(total: Figures, block: str, length: int) -> Table:
    most, saved = max(total.plain_cost, total.cost) or 1, total.plain_cost - total.cost
    verdict = f"{_share(abs(saved), total.plain_cost)} {'less' if saved >= 0 else 'more'}"
    grid = Table.grid(Column(), Column(), Column(justify="right"), Column(), padding=(0, 2))
    plain, ours = (block * round(length * cost / most) for cost in (total.plain_cost, total.cost))
    grid.add_row("Without ctxsnip", Text(plain, "dim"), dollars(total.plain_cost))
    bold = f"bold {_tone(saved)}"
    grid.add_row("With ctxsnip", Text(ours, _tone(saved)), Text(dollars(total.cost), "bold"), Text(verdict, bold))
    return grid


def _details(total: Figures) -> Table:
    fewer = total.plain_prompt_tokens - total.prompt_tokens
    size = f"{_share(abs(fewer), total.plain_prompt_tokens)} {'fewer' if fewer >= 0 else 'more'} prompt tokens"
    had = total.hour_requests
    already = (
        f"{_share(had, total.requests)} of requests had it already" if had else "asked for where pauses make it pay"
    )
    recalls = f"{total.recalls / total.requests:.1%} of requests; their cost is counted"
    if total.plain_recalls:
        recalls += f", as is that of {total.plain_recalls:,} after the client's compactions"
    grid = Table.grid(Column(no_wrap=True), Column(justify="right", no_wrap=True), Column(style="dim"), padding=(0, 2))
    grid.add_row("Saved by cuts", dollars(total.saved_by_cuts), f"{count(total.cuts, 'cut')}, {size}")
    if had or round(total.saved_by_lifetime, 2):
        grid.add_row("Saved by the 1-hour cache", dollars(total.saved_by_lifetime), already)
    grid.add_row("Compactions avoided", f"{total.compactions_avoided:,}", "that the client alone would have made")
    if dropped := thinking(total.thinking_tokens_saved, fewer):
        grid.add_row("Thinking dropped", tokens(total.thinking_tokens_saved), dropped)
    grid.add_row("Recalls needed", f"{total.recalls:,}", recalls)
    return grid


def _remarks(report: Replay, total: Figures) -> list[str]:
    remarks = [
        "These are estimates, at API prices, from a model of the provider's cache. The recorded replies stay as they "
        "were, so this cannot tell how the work would have gone, nor the effect on a subscription's limits."
    ]
    if total.unpriced:
        models = sorted({one_line(each.model)[:40] or "unnamed" for each in report.played if each.figures.unpriced})
        remarks.append(
            f"Prices are a guess for {count(total.unpriced, 'request')} ({', '.join(models[:5])}): see --price."
        )
    if any(each.format == "body" for each in report.played):
        remarks.append("A saved body has no times or usage: its requests are taken to come with no pause.")
    if damaged := sum(bool(each.problems) for each in report.played):
        remarks.append(f"Damaged lines were skipped in {count(damaged, 'file')}: --json lists them.")
    return remarks


def _share(part: float, whole: float) -> str:
    return f"{round(100 * part / whole) if whole else 0}%"


def _tone(saved: float) -> str:
    return "green" if saved >= 0 else "red"
