"""Which rounds and results are stale.

A piece of history is worth the names and lines that the view would lose with it. So a file that was read again, or
output that was repeated, is worth nothing, with no rule for either. What the model or the user wrote counts for more
than what a tool printed, and everything counts for less as it ages. Pieces are tried largest first, and one is stale
if its worth for each token is under a bar.
"""

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, repeat
from typing import NamedTuple

from ctxsnip.core.branch import Round
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import notices
from ctxsnip.policy.features import Reading, Text, ToolUse, Work

# In rounds: a file touched this lately is being worked on, and what was fetched again this lately is wanted.
WORKING, FETCHED_AGAIN = 8, 20
# In typed messages: how long a subagent's report stays, and how long a mention points to what is read.
REPORT_TURNS, POINTING_TURNS = 2, 1
_INSTRUCTIONS = re.compile(r"(?i)(?:skill|agents|claude)\.md")
_PLAN = re.compile(r"(?i).*(?<![a-z])(?:plan|todo|spec)s?(?![a-z]).*\.(?:md|txt)")
# Worth, where a name that a tool has just printed is 1.
OWN = 6.0
FILE_LINE, OTHER_LINE = 0.17, 0.02
# The text of a file that is edited by patch counts this many times.
PATCHED = 12
# Worth falls with the square root of 1 + age / AGEING. Ages are in rounds.
AGEING = 15
# The newest rounds stay: fewer once the user has spoken again.
YOUNG, YOUNG_AFTER_PROMPT = 10, 2
# Even a full window takes none of this many newest rounds, until it overflows.
_NEWEST = 3
_IN_USE = 1e9
_SHORTEST_RESULT, _PLACEHOLDER = 80, 35


class InView(NamedTuple):
    """A round in view."""

    round: Round
    work: Work
    # In rounds, from 1 for the newest.
    age: int
    # How many typed messages came before it.
    turn: int


class Protected(NamedTuple):
    """What is never picked, however little it seems to be worth."""

    kept: set[ToolUse]
    # These may go only if every line of them is elsewhere in view.
    in_use: set[Text]


def protected(situation: Situation, rounds: Sequence[InView], mentions: Sequence[frozenset[str]]) -> Protected:
    """`mentions` has those of each typed message, in order."""
    found = Protected(_pointed_to(rounds, mentions), set())
    touched: dict[str, int] = {}
    lists: set[str] = set()
    later: set[int] = set()
    plan: frozenset[str] | None = None
    taken = _taken(situation, rounds)
    for _, work, age, turn in reversed(rounds):
        for done in reversed(work.uses):
            action, kind = done.action, done.action.kind
            planning = bool(action.files) and bool(_PLAN.fullmatch(action.target))
            plan = action.files if planning and kind == "edit" and plan is None else plan
            idle = min((touched.setdefault(file, age) for file in action.files), default=WORKING + 1)
            if idle <= WORKING or action.files == plan:
                found.in_use.update((done.arguments, done.result))
            guides = kind != "edit" and (planning or any(map(_INSTRUCTIONS.fullmatch, action.files)))
            fetches = kind == "look" or (kind == "shell" and bool(action.files))
            # Output that came with a prompt belongs to that prompt's turn.
            since = len(mentions) - turn - (1 if situation.branch.by_uuid[done.uuid].facts.typed else 0)
            if done.fingerprint in later:
                found.kept.discard(done)
            elif (
                guides
                or (kind == "recall" and age <= FETCHED_AGAIN)
                or (fetches and age <= FETCHED_AGAIN and f" {action.tool} {action.target}" in taken)
                or (kind == "report" and since < REPORT_TURNS)
            ):
                found.kept.add(done)
            if kind == "lasting" or (kind == "list" and action.tool not in lists):
                found.kept.add(done)
            lists.add(action.tool)
            if done.id not in situation.view.cleared.get(done.uuid, ()):
                later.add(done.fingerprint)
    return found


def _pointed_to(rounds: Sequence[InView], mentions: Sequence[frozenset[str]]) -> set[ToolUse]:
    """Return the reads that answer a mention: those of its turn until the file is edited, or else the first after."""
    pointed: set[ToolUse] = set()
    awaited: dict[str, int] = {}
    answered: set[str] = set()
    heard = 0
    for _, work, _, turn in rounds:
        for words in mentions[heard:turn]:
            heard += 1
            awaited |= dict.fromkeys(words, heard)
            answered -= words
        for done in work.uses:
            for name in awaited.keys() & (done.action.files | done.action.references):
                if done.action.kind == "edit":
                    del awaited[name]
                elif name not in answered or turn - awaited[name] < POINTING_TURNS:
                    pointed.add(done)
                    answered.add(name)
    return pointed


def _taken(situation: Situation, rounds: Sequence[InView]) -> str:
    """Return a text that names every call whose result has been cut."""
    cleared = situation.view.cleared
    actions = (done.action for each in rounds for done in each.work.uses if done.id in cleared.get(done.uuid, ()))
    return "\n".join([*situation.view.notes.values(), *(f" {action.tool} {action.target}" for action in actions)])


@dataclass(slots=True, eq=False)
class Pick:
    """What is to go of a round: all of it, or some results."""

    round: Round
    work: Work
    age: int
    whole: bool = False
    cleared: list[ToolUse] = field(default_factory=list)
    # Estimated tokens, and the terms that leave the view.
    freed: int = 0
    lost: set[int] = field(default_factory=set)

    def as_carrier(self, cleared: Mapping[str, Container[str]]) -> "Pick":
        """Return what is left of this pick if its round has to stay for a notice."""
        uses = (done for done in self.work.uses if done.id not in cleared.get(done.uuid, ()))
        return replace(self, freed=sum(_clearing_saves(done) for done in uses if done.result.tokens > _SHORTEST_RESULT))


class Survey:
    """The view as it stands, weighed. Use it for one choice."""

    def __init__(self, situation: Situation, reading: Reading) -> None:
        self._situation = situation
        rounds, cleared = situation.branch.rounds, situation.view.cleared
        ages = {each: len(rounds) - place for place, each in enumerate(rounds)}
        self._rounds: list[InView] = []
        self._gone: set[Text] = set()
        self._picks: dict[Round, Pick] = {}
        # How many texts in view hold each term, and how faded the newest of them is.
        self._holders: Counter[int] = Counter()
        self._fading: dict[int, float] = {}
        mentions: list[frozenset[str]] = []
        safe = set[int]().union(*(terms.names for terms in reading.notices.values()))
        for message, work in reading.known.values():
            if not isinstance(work, Work):
                safe.update(*work.terms)
                if message.facts.typed:
                    mentions.append(work.mentions)
                continue
            age = ages[message.rounds[0]]
            self._rounds.append(InView(message.rounds[0], work, age, len(mentions)))
            self._gone.update(done.result for done in work.uses if done.id in cleared.get(done.uuid, ()))
            held = list(chain(*(terms for text in self._left(work) for terms in text.terms)))
            self._holders.update(held)
            safe.update(work.lasting, work.replaced)
            self._fading.update(zip(held, repeat((1 + age / AGEING) ** -0.5)))
        self._holders.update(safe)
        self._sole = set(compress(self._holders, map((1).__eq__, self._holders.values())))
        # What the model or the user wrote, of all that is still in view.
        self.own = reading.own.intersection(self._fading)
        self._kept, self._in_use = protected(situation, self._rounds, mentions)
        uses = [done for each in self._rounds for done in each.work.uses]
        patched = {file for done in uses if done.action.patches for file in done.action.files}
        about = (done for done in uses if not patched.isdisjoint(done.action.files))
        self._patched = {text for done in about for text in (done.arguments, done.result)}
        prompted = not self._rounds or self._rounds[-1].turn < len(mentions)
        self._young = YOUNG_AFTER_PROMPT if prompted else YOUNG

    def _left(self, work: Work) -> list[Text]:
        return [text for text in work.texts if text not in self._gone]

    def size(self, each: InView) -> int:
        return sum(_PLACEHOLDER if text in self._gone else text.tokens for text in each.work.texts)

    def _worth(self, texts: list[Text]) -> float:
        """Return what the view would lose with these texts."""
        worth, fading = 0.0, self._fading.__getitem__
        for text in texts:
            line = _IN_USE if text in self._in_use else FILE_LINE if text.quotable else OTHER_LINE
            for terms, weight in ((text.terms.names, 1.0), (text.terms.lines, line)):
                if lost := terms & self._sole:
                    weight *= PATCHED if text in self._patched else 1
                    worth += weight * (sum(map(fading, lost)) + (OWN - 1) * sum(map(fading, lost & self.own)))
        return worth

    def _is_free(self, each: InView) -> bool:
        return not self._situation.why_kept(each.round, "auto")

    def _is_plain(self, each: InView) -> bool:
        return bool(each.work.uses) and self._kept.isdisjoint(each.work.uses)

    def _is_clearable(self, done: ToolUse) -> bool:
        return done.result.tokens > _SHORTEST_RESULT and done not in self._kept and done.result not in self._gone

    def _take(self, each: InView, done: ToolUse | None, saving: int) -> None:
        pick = self._picks.setdefault(each.round, Pick(each.round, each.work, each.age))
        pick.freed += saving
        pick.whole = done is None
        pick.cleared += [done] if done else []
        for text in [done.result] if done else self._left(each.work):
            self._gone.add(text)
            for terms in text.terms:
                pick.lost |= terms & self._sole
                for term in terms - self._sole:
                    self._holders[term] -= 1
                    if self._holders[term] == 1:
                        self._sole.add(term)

    def _picked(self) -> list[Pick]:
        return sorted(self._picks.values(), key=lambda pick: -pick.age)

    def stale(self, bar: float) -> list[Pick]:
        """Pick what is worth less than `bar` for a thousand tokens, and return all picks so far, oldest first."""
        tries: list[tuple[int, InView, ToolUse | None]] = []
        for each in self._rounds[: -self._young]:
            tries += [(done.result.tokens, each, done) for done in each.work.uses if self._is_clearable(done)]
            if each.work.rows and self._is_plain(each):
                tries.append((self.size(each) - each.work.notice_tokens, each, None))
        for _, each, done in sorted(tries, key=lambda attempt: -attempt[0]):
            if each.work.prose in self._gone:
                continue
            saving = _clearing_saves(done) if done else self.size(each) - each.work.notice_tokens
            worth = self._worth([done.result] if done else self._left(each.work))
            if worth < bar * saving / 1000 and self._is_free(each):
                self._take(each, done, saving)
        return self._picked()

    def repeated(self) -> list[Pick]:
        """Pick the results that the same call has since returned again, word for word."""
        later: set[tuple[str, int]] = set()
        for each in reversed(self._rounds):
            for done in (done for done in reversed(each.work.uses) if done.result not in self._gone):
                same = done.action.tool, done.fingerprint
                if same in later and each.age > self._young and self._is_clearable(done) and self._is_free(each):
                    self._take(each, done, done.result.tokens - _PLACEHOLDER)
                later.add(same)
        return self._picked()

    def idle(self) -> list[InView]:
        """Return the old rounds with nothing in them that is protected or being worked on."""
        plain = filter(self._is_plain, self._rounds[:-YOUNG])
        unused = (each for each in plain if each.round.calls and self._in_use.isdisjoint(each.work.texts))
        return [each for each in unused if not each.round.holds_answer and self._is_free(each)]

    def least_needed(self) -> list[InView]:
        """Return the rounds with nothing protected in them, those worth least for their size first."""
        free = [each for each in self._rounds[:-_NEWEST] if self._is_plain(each) and self._is_free(each)]
        return sorted(
            free, key=lambda each: (each.age <= YOUNG, self._worth(self._left(each.work)) / max(1, self.size(each)))
        )


def _clearing_saves(done: ToolUse) -> int:
    return done.result.tokens - _PLACEHOLDER - (notices.END_CHARACTERS if done.action.kind == "other" else 0)
