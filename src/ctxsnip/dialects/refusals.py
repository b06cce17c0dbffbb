"""What a provider's refusal hints at. Wording proves nothing: it only says which remedy to try first."""

import re
from typing import Literal

# "content": what the client or the model said is the matter. "unknown": there is no hint.
Hint = Literal["tokens", "bytes", "signature", "thinking", "breakpoints", "tools", "order", "content", "unknown"]

_HINTS: dict[Hint, str] = {
    "tokens": r"context[ _-]?(length|window|size|limit)|(prompt|input|request)\b[^.]{0,30} too long"
    r"|too many (\w+ )?tokens|(input|prompt)[ _](token|length)[^.]*exceed|exceed[^.]*(token limit|of tokens)",
    "bytes": r"(request|payload|entity|body)[ _]too[ _]large|too many images|too much media|too many total text bytes",
    "signature": r"different conversation|cannot be modified|invalid .?signature",
    "thinking": r"(thinking|reasoning).*(passed back|missing|required|must start)|(missing|expected)[^.]*thinking",
    "breakpoints": r"cache_control|\bttl\b|breakpoint",
    "tools": r"support\w* (tool|function)|(tool|function)[^.]{0,30}(not supported|not enabled|requires --)",
    # llama.cpp answers 500 when the model's chat template refuses the messages.
    "order": r"roles must alternate|jinja",
    "content": r"content[ _](filter|polic|management|moderation)|flagged|safety|(process|invalid|decode) (image|pdf)"
    r"|image (dimensions? )?exceeds?",
}
# Some servers quote the whole request after what they have to say.
_MOST_READ = 2000
_QUOTED = re.compile(r"""\binput\\?["']?: ?[{\[]""")
# It names the account, or a setting that ctxsnip never touches.
_OURS = r"(?!messages|input|tool|function|system|cache|prompt_cache)"
# Gateways put a word and a colon before what they pass on, so that alone does not name a field.
_SETTING = (
    r"(model|max_\w*tokens|temperature|top_[kp]|stop\w*|stream|metadata|thinking|output_\w+|service_tier)[\w.]*: "
)
_FIELD = rf"{_OURS}[a-z_.]+: (Extra inputs|Field required|Input should)"
_NOT_OURS = re.compile(
    rf"""credit balance|usage limit|api[ _]key not valid|thread_unsupported|for the .anthropic-beta"""
    r"|model identifier is invalid|on-demand throughput|invalid beta flag"
    rf"""|(in|a )valid model|(parameter|argument supplied): ['`]?{_OURS}\w"""
    rf"""|["']param["']: ?["']{_OURS}\w|(^|["']message["']: ?["'])({_SETTING}|{_FIELD})"""
)
_NUMBER = re.compile(r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d{4,8})(?![\w-])")


def hint_in(status: int, text: str) -> Hint | None:
    """Return None where no other request could fare better."""
    if status == 413:
        return "bytes"
    text = _QUOTED.split(text[:_MOST_READ])[0]
    hint = next((hint for hint, pattern in _HINTS.items() if re.search(pattern, text, re.IGNORECASE)), None)
    if status in (400, 422):
        return hint or (None if _NOT_OURS.search(text) else "unknown")
    # Gateways pass an overflow on as their upstream's failure.
    if (hint == "tokens" and status in (424, 500, 502, 503)) or (hint == "tools" and status in (404, 500)):
        return hint
    return hint if (status, hint) == (500, "order") else None


def limits_in(text: str) -> list[int]:
    """Return the numbers that could be a window, smallest first: limits are round, and prompts' sizes seldom are."""
    if not re.search(r"token|context|length", text, re.IGNORECASE):
        return []
    numbers = {int(number.replace(",", "")) for number in _NUMBER.findall(text[:_MOST_READ])}
    return sorted(number for number in numbers if number and (number % 1000 == 0 or number % 512 == 0))
