"""When the model is invited to snip, and in which words. An invitation is a promise that the snip is made at once."""

import re
from collections.abc import Iterable, Iterator
from heapq import nlargest
from typing import NamedTuple

from ctxsnip.core.branch import Round
from ctxsnip.core.ids import short_id
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import timing
from ctxsnip.policy.actions import Action
from ctxsnip.policy.cache import CacheState
from ctxsnip.policy.stale import YOUNG, Survey

# For a nudge, the context is large from LARGE tokens on, and must have grown by REGROWN since the last cut or
# nudge. In a small window, each is at most this share of it.
LARGE, LARGE_SHARE = 150_000, 0.6
REGROWN, REGROWN_SHARE = 60_000, 0.25
# It is wasteful if the rounds that a nudge would name are this share of it.
WASTEFUL = 0.1
_NAMED, _MOST_STANDING, _MOST_THINGS = 12, 2, 3
# A snip this many rounds after a nudge is an answer to it, whatever it names.
_ANSWERS_WITHIN = 3

OPENING = "[ctxsnip, not the user: your context holds {tokens:,} tokens. The largest old steps are:"
CLOSING = (
    "If you are done with some, say what you learned from them and snip them in one call beside your next step. "
    "Recall brings them back. Otherwise just carry on.]"
)

# A nudge stands on the user's side, where a permission check takes words for approvals, and a model may call a tool
# or a file what it likes. So only a name of a few words is shown, and never a path, an argument or a description.
_WORDS = r"[A-Za-z0-9]{1,24}(?:[._-][A-Za-z0-9]{1,16}){0,3}"
_TOOL = re.compile(r"[\w.-]{1,128}")
_FILE = re.compile(rf"(?=.{{1,40}}$)[._]{{0,2}}{_WORDS}")
# The name of one of these programs says little without the word after it.
_WITH_VERBS = "git|gh|go|cargo|npm|pnpm|yarn|bun|make|docker|kubectl|pip|uv|dotnet|mvn|gradle"
_PROGRAM = re.compile(rf"(?:\w+=\S* )*(?:\S*/)?((?:{_WITH_VERBS}) [a-z]{{2,10}}|[a-z][a-z0-9]{{0,11}})(?: |$)")


class Offer(NamedTuple):
    """A round that a nudge may name."""

    round: Round
    tokens: int
    actions: list[Action]


class _OnceSent(CacheState):
    """The cache as the snip will find it: whatever it holds now, the request with the nudge leaves all of itself."""

    def __init__(self, situation: Situation) -> None:
        super().__init__(situation, renewed_at=0.0)
        self._sent = situation.layout.end.tokens

    def cached(self) -> int | None:
        return self._sent if self.in_use else None


def is_large(situation: Situation) -> bool:
    return situation.size >= min(LARGE, LARGE_SHARE * situation.window)


def is_due(situation: Situation) -> bool:
    view, branch, window = situation.view, situation.branch, situation.window
    # With manual thinking, the call itself opens a turn whose end a cut must wait for. That is worth asking for only
    # where room is short and nothing else will make any.
    waits = situation.head.manual_thinking and situation.layout.rules.binds
    waits = waits and (situation.options.auto or not situation.is_cramped())
    if situation.pending or waits:
        return False
    nudged = [uuid for uuid in view.nudges if uuid in branch.by_uuid]
    events = [*nudged, view.last_cut.parent_uuid if view.last_cut else None]
    since = max((branch.by_uuid[uuid].index for uuid in events if uuid in branch.by_uuid), default=0)
    grown = sum(message.facts.tokens for message in branch.messages[since + 1 :]) * situation.scale
    if len(nudged) >= _MOST_STANDING or grown < min(REGROWN, REGROWN_SHARE * window):
        return False
    # A quick bound, which spares most conversations the survey.
    largest = nlargest(
        _NAMED, (each.tokens for each in branch.rounds[:-YOUNG] if not view.hides(each.messages[0].uuid))
    )
    return sum(largest) * situation.scale >= WASTEFUL * situation.size


def text(situation: Situation, survey: Survey) -> str | None:
    """Name as many tokens as it pays to cut at once, if those are enough."""
    cache, priced = _OnceSent(situation), situation.is_automatic and not situation.is_pressed()
    left = offers(situation, survey)
    while True:
        named = largest(left)
        tokens = sum(each.tokens for each in named)
        if not named or tokens < WASTEFUL * situation.size:
            return None
        if not priced or timing.pays_soon(situation, cache, named[0].round.start, tokens):
            return wording(situation, named)
        # A cut that starts later rewrites less.
        left = [each for each in left if each.round.start > named[0].round.start]


def offers(situation: Situation, survey: Survey) -> list[Offer]:
    return [
        Offer(each.round, round(survey.size(each) * situation.scale), [done.action for done in each.work.uses])
        for each in survey.idle()
    ]


def largest(offered: Iterable[Offer]) -> list[Offer]:
    """Return those that one nudge names, oldest first. None is a trifle beside the first in size."""
    named = nlargest(_NAMED, offered, key=lambda each: each.tokens)
    return sorted((each for each in named if each.tokens * _NAMED >= named[0].tokens), key=lambda e: e.round.start)


def wording(situation: Situation, named: Iterable[Offer]) -> str:
    lines = (f"{_id(each.round)} {_contents(each.actions)} ({each.tokens:,} tokens)" for each in named)
    return "\n".join([OPENING.format(tokens=situation.size), *lines, CLOSING])


def has_invited(situation: Situation, rounds: Iterable[Round]) -> bool:
    """Whether a snip of these rounds answers a nudge that is still in view."""
    branch, view = situation.branch, situation.view
    standing = {branch.by_uuid[uuid].index: words for uuid, words in view.nudges.items() if uuid in branch.by_uuid}
    if not standing:
        return False
    since = sum(each.start > max(standing) for each in branch.rounds[-_ANSWERS_WITHIN - 1 :])
    return since <= _ANSWERS_WITHIN or any(f"\n{_id(each)} " in words for each in rounds for words in standing.values())


def _id(each: Round) -> str:
    return short_id(each.named_by.uuid)


def _contents(actions: Iterable[Action]) -> str:
    things = list(dict.fromkeys(thing for action in actions for thing in _things(action)))
    more = len(things) - _MOST_THINGS
    return ", ".join(things[:_MOST_THINGS]) + (f" and {more} more" if more > 0 else "")


def _things(action: Action) -> Iterator[str]:
    words = [action.tool if _TOOL.fullmatch(action.tool) else "tool"]
    if action.kind == "shell" and (program := _PROGRAM.match(action.target)):
        words.append(program[1])
    for file in sorted(filter(_FILE.fullmatch, action.files)) or [""]:
        yield " ".join([*words, file]).rstrip()
