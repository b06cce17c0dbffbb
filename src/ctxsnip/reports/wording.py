"""Figures in words, the same in the terminal and on the page."""

from ctxsnip.core.bets import Bets
from ctxsnip.core.totals import Totals


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens(number: float) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(number) >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return f"{number:.0f}"


def disk(size: float) -> str:
    for unit, each in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= each * 0.9995:
            return f"{size / each:.3g} {unit}"
    return f"{size:.0f} B"


def dollars(amount: float) -> str:
    size = abs(amount)
    # A small loss must not round to nothing.
    text = f"${size:,.2f}" if size >= 0.00995 or size < 0.00005 else f"${size:.4f}"
    return f"-{text}" if amount <= -0.00005 else text


def ago(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return "just now"


def gain(totals: Totals) -> float:
    """Return the figure that `saving` words, for its sign."""
    shadow = totals.is_shadow
    if totals.is_priced:
        return round(totals.dollars_saved + shadow * totals.shadow_dollars_saved, 4)
    return totals.tokens_saved + shadow * totals.shadow_tokens_saved


def saving(totals: Totals) -> str:
    """Say what was saved or lost: in money where there is a price, or else in tokens."""
    if not (amount := gain(totals)):
        return "no saving yet"
    whole = totals.dollars_without if totals.is_priced else totals.prompt_tokens_without
    verbs = ("would save", "would lose") if totals.is_shadow else ("saved", "lost")
    size = dollars(abs(amount)) if totals.is_priced else f"{tokens(abs(amount))} tokens"
    return f"{verbs[amount < 0]} {size}" + (f" ({abs(amount) / whole:.0%})" if whole > 0 else "")


def thinking(dropped: int, saved: int) -> str:
    """Say how much of the prompt tokens saved is dropped thinking; nothing where none was dropped."""
    if dropped <= 0:
        return ""
    return f"{dropped / saved:.0%} of the tokens saved" if dropped < saved else "more than the tokens saved"


def besides(totals: Totals) -> list[str]:
    """Say what stands beside the money: the compactions avoided, and the part of the saving that is thinking."""
    avoided, dropped, saved = totals.compactions_avoided, totals.thinking_tokens_saved, totals.tokens_saved
    verb = "avoided"
    if totals.is_shadow:
        avoided, dropped = totals.shadow_compactions_avoided, totals.shadow_thinking_tokens_saved
        saved, verb = totals.shadow_tokens_saved, "would avoid"
    said = [f"{verb} {count(avoided, 'compaction')}"] if avoided > 0 else []
    return said + ([f"dropped thinking is {share}"] if (share := thinking(dropped, saved)) else [])


def stopped(bets: Bets) -> dict[str, str]:
    """Return the bets on the cache that reported usage has stopped: from a few words for each to the reason."""
    reasons = {
        "no breakpoints of ours": bets.breakpoints.rests
        and "Requests that had our breakpoints did not read the cache, so we set none for now.",
        "cuts rewrite the whole cache": bets.prefix.rests
        and "A cut did not read the cache up to its place, so cuts are priced as rewriting all of it for now.",
        "no 1-hour cache": bets.hour.rests
        and "The one-hour cache was not read after a pause, so we do not ask for it for now.",
        "the cache is not read": bets.is_useless
        and "Unchanged requests do not read the cache, so cuts are priced as if there were none.",
        "the cache outlasts its time": bets.outlasts
        and f"The cache was still read after {bets.outlasts // 60} minutes, so a shorter pause makes no cut free.",
    }
    return {name: reason for name, reason in reasons.items() if reason}
