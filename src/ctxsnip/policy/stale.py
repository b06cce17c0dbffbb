"""Which rounds and results are stale.

A piece of history can be missed only for the names and lines that the view would lose with it. So a file that was read
again, or output that was repeated, is hardly ever needed, with no rule for either. Pieces are tried largest first, and
one is stale if its chance of being needed, for each token that it frees, is under a bar.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, compress, repeat

from ctxsnip.core.branch import Round
from ctxsnip.core.entries import Change
from ctxsnip.core.facts import CHANGED_LINES
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import need
from ctxsnip.policy.actions import is_same_file, last_part
from ctxsnip.policy.features import Prompt, Reading, Text, ToolUse, Work
from ctxsnip.policy.keeping import InView, is_copy, kept
from ctxsnip.policy.terms import Terms

# The newest rounds stay: fewer once the user has spoken again, or where they would be more than this many tokens.
YOUNG, YOUNG_AFTER_PROMPT, YOUNG_TOKENS = 10, 2, 60_000
# Even a full window takes none of this many newest rounds, unless they are too large for a relaxed prompt.
_NEWEST = 3
# Clearing a result must free more tokens than this.
_LEAST_SAVED = 45
# A term counts for less with the square root of 1 + age / AGEING, by the newest round that holds it.
AGEING = 15
# An agent that edits by patch seldom reads a file again first, so its misses count this many times.
_PATCHING = 2.5
_NONE = frozenset[int]()


@dataclass(slots=True, eq=False)
class Pick:
    """What is to go of a round: all of it, or some results."""

    round: Round
    work: Work
    age: int
    # A cut must reach back to this position to take it: an edit goes only with the copies that it made out of date.
    start: int
    whole: bool = False
    cleared: list[ToolUse] = field(default_factory=list)
    # Estimated tokens, and the terms that leave the view.
    freed: int = 0
    lost: set[int] = field(default_factory=set)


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
        prompts: list[Prompt] = []
        safe = set[int]().union(*(terms.names for terms in reading.notices.values()))
        for message, work in reading.known.values():
            if not isinstance(work, Work):
                safe.update(*work.terms)
                if message.facts.typed:
                    prompts.append(work)
                continue
            age = ages[message.rounds[0]]
            self._rounds.append(InView(message.rounds[0], work, age, len(prompts)))
            self._gone.update(done.result for done in work.uses if done.id in cleared.get(done.uuid, ()))
            held = list(chain(*(terms for text in self._left(work) for terms in text.terms)))
            self._holders.update(held)
            safe.update(work.lasting, work.replaced)
            self._fading.update(zip(held, repeat((1 + age / AGEING) ** -0.5)))
        self._holders.update(safe)
        self._sole = set(compress(self._holders, map((1).__eq__, self._holders.values())))
        # What the model or the user wrote, of all that is still in view.
        self.own = reading.own.intersection(self._fading)
        self._kept = kept(situation, self._rounds, prompts)
        prompted = not self._rounds or self._rounds[-1].turn < len(prompts)
        newest = list(accumulate(self.size(each) * situation.scale for each in self._rounds[: -YOUNG - 1 : -1]))
        room = situation.relaxed - situation.opening
        self._newest = max(1, sum(size <= room for size in newest[:_NEWEST]))
        self._young = YOUNG_AFTER_PROMPT if prompted else max(_NEWEST, sum(size <= YOUNG_TOKENS for size in newest))
        patches = any(done.action.patches for each in self._rounds for done in each.work.uses)
        self._caution = _PATCHING if patches else 1.0
        self._focus = need.Focus(self._rounds, prompts)
        self._copies: dict[str, list[tuple[InView, ToolUse]]] = {}
        for each in self._rounds:
            for done in filter(is_copy, each.work.uses):
                for file in done.action.files:
                    self._copies.setdefault(file, []).append((each, done))

    def _left(self, work: Work) -> list[Text]:
        return [text for done in work.uses for text in (done.arguments, done.result) if text not in self._gone]

    def size(self, each: InView) -> int:
        left = (done.result.tokens - done.clearing_saves * (done.result in self._gone) for done in each.work.uses)
        return each.work.reply_tokens + sum(left)

    def _need(self, each: InView, done: ToolUse | None) -> float:
        """Return the chance that the model will miss this result, or what is left of this round."""
        texts = [done.result] if done else self._left(each.work)
        names, lines = (_NONE.union(*terms) for terms in zip(Terms(), *(text.terms for text in texts), strict=True))
        lost = Terms(names & self._sole, lines & self._sole)
        if not any(lost):
            return 0.0
        kinds = lost.names - self.own, lost.names & self.own, lost.lines
        held = need.Held(*(sum(map(self._fading.__getitem__, terms)) for terms in kinds))
        clues = self._focus.clues(each, [done] if done else each.work.uses, names)
        return self.chance(lost, held, clues, done.result.tokens if done else self.size(each))

    def chance(self, lost: Terms, held: need.Held, clues: need.Clues, tokens: int) -> float:
        """The script that fits the weights listens here."""
        return need.chance(held, clues)

    def _is_free(self, each: InView) -> bool:
        return not self._situation.why_kept(each.round, "auto")

    def _is_plain(self, each: InView) -> bool:
        return bool(each.work.uses) and self._kept.always.isdisjoint(each.work.uses)

    def _is_clearable(self, done: ToolUse) -> bool:
        return done.clearing_saves > _LEAST_SAVED and done not in self._kept.always and done.result not in self._gone

    def _take(self, each: InView, done: ToolUse | None, saving: int, start: int) -> None:
        pick = self._picks.setdefault(each.round, Pick(each.round, each.work, each.age, start))
        pick.freed += saving
        pick.whole, pick.start = done is None, start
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

    def _reach(self, each: InView) -> int | None:
        """Return how far back a cut must reach to take this round, or None while a copy that it has edited stays."""
        start = each.round.start
        for edit in (done for done in each.work.uses if done.action.changed and not done.failed):
            for held, copy in (each for path in edit.action.changed for each in self._copies.get(last_part(path), ())):
                if held.age <= each.age or copy in self._kept.outdone or not _outdates(each.work, edit, copy):
                    continue
                if (copy.arguments if copy.action.kind == "edit" else copy.result) not in self._gone:
                    return None
                if (pick := self._picks.get(held.round)) and (pick.whole or copy in pick.cleared):
                    start = min(start, pick.start)
        return start

    def stale(self, bar: float, *, for_room: bool = False) -> list[Pick]:
        """Pick what is needed less than `bar` for a thousand tokens, and return all picks so far, oldest first."""
        spared = set() if for_room else self._kept.in_use
        tries: list[tuple[bool, int, InView, ToolUse | None]] = []
        for each in self._rounds[: -min(self._young, self._newest if for_room else YOUNG)]:
            uses = each.work.uses
            results = (done for done in uses if self._is_clearable(done) and done not in spared)
            tries += [(False, -done.result.tokens, each, done) for done in results]
            if each.work.may_go and self._is_plain(each) and spared.isdisjoint(uses):
                # Edits come last, and oldest first, since each waits for the copies before it.
                edits = any(done.action.changed for done in uses)
                tries.append((edits, -each.age if edits else each.work.notice_tokens - self.size(each), each, None))
        for _, _, each, done in sorted(tries, key=lambda attempt: attempt[:2]):
            if (pick := self._picks.get(each.round)) and pick.whole:
                continue
            saving = done.clearing_saves if done else self.size(each) - each.work.notice_tokens
            start = each.round.start if done or for_room else self._reach(each)
            if (
                saving > 0
                and start is not None
                and self._is_free(each)
                and self._need(each, done) * self._caution < bar * saving / 1000
            ):
                self._take(each, done, saving, start)
        return self._picked()

    def frees(self, done: ToolUse) -> bool:
        """Whether clearing this result would be worth a placeholder, and has not been done."""
        return done.clearing_saves > _LEAST_SAVED and done.id not in self._situation.view.cleared.get(done.uuid, ())

    def short_records(self) -> set[tuple[str, str]]:
        """Return, by message and call, the results that say little more than how a change went."""
        uses = (done for each in self._rounds for done in each.work.uses)
        return {(done.uuid, done.id) for done in uses if not (done.action.looks or self.frees(done))}

    def as_carrier(self, pick: Pick) -> Pick:
        """Return what is left of this pick if its round has to stay for a notice."""
        return replace(pick, freed=sum(done.clearing_saves for done in filter(self.frees, pick.work.uses)))

    def taken_by(self, change: Change) -> list[Pick]:
        going, picks = set(change.removed_uuids), []
        for each in self._rounds:
            cleared = [
                done for done in filter(self.frees, each.work.uses) if done.id in change.cleared.get(done.uuid, ())
            ]
            if (whole := each.round.messages[0].uuid in going) or cleared:
                picks.append(Pick(each.round, each.work, each.age, each.round.start, whole, cleared))
        return picks

    def _is_edited(self, path: str) -> bool:
        return any(is_same_file(path, edited) for edited in set(self._focus.edits.get(last_part(path), ())))

    def give_way(self) -> None:
        """Keep by rule only what a full window has room for."""
        self._kept = self._kept._replace(always=self._kept.last)

    def outdated(self, chosen: Sequence[Pick]) -> dict[ToolUse, list[str]]:
        """Return the edited files that the view will no longer show as they are, each under the last use that goes."""
        last: dict[str, ToolUse] = {}
        for pick in chosen:
            for done in pick.work.uses if pick.whole else filter(lambda done: done.action.looks, pick.cleared):
                # A note of a changed file has its own warning, and stands where no path of the model's may.
                if done not in self._kept.outdone and not done.failed and done.id != CHANGED_LINES:
                    last |= dict.fromkeys(filter(self._is_edited, (*done.action.paths, *done.action.changed)), done)
        found: dict[ToolUse, list[str]] = {}
        for file, done in sorted(last.items(), key=lambda pair: pair[0]):
            found.setdefault(done, []).append(file)
        return found

    def repeated(self) -> list[Pick]:
        """Pick the results that the same call has since returned again, word for word."""
        later: set[int] = set()
        for each in reversed(self._rounds):
            for done in (done for done in reversed(each.work.uses) if done.result not in self._gone):
                if (
                    done.fingerprint in later
                    and each.age > self._young
                    and self._is_clearable(done)
                    and self._is_free(each)
                ):
                    self._take(each, done, done.clearing_saves, each.round.start)
                later.add(done.fingerprint)
        return self._picked()

    def idle(self) -> list[InView]:
        """Return the old rounds with nothing in them that is kept or being worked on."""
        plain = filter(self._is_plain, self._rounds[:-YOUNG])
        unused = (each for each in plain if each.round.calls and self._kept.in_use.isdisjoint(each.work.uses))
        return [each for each in unused if not each.round.holds_answer and self._is_free(each)]

    def least_needed(self) -> list[InView]:
        """Return the rounds with nothing kept in them, those needed least for their size first."""

        def order(each: InView) -> tuple[bool, float]:
            in_use = each.age <= YOUNG or not self._kept.in_use.isdisjoint(each.work.uses)
            return in_use, self._need(each, None) / max(1, self.size(each))

        return sorted(
            (each for each in self._rounds[: -self._newest] if self._is_plain(each) and self._is_free(each)), key=order
        )


def _outdates(work: Work, edit: ToolUse, copy: ToolUse) -> bool:
    """A read of a part is still true after an edit that is known to be of other lines."""
    if not any(is_same_file(one, other) for one in edit.action.changed for other in copy.action.paths):
        return False
    if copy.action.kind == "edit":
        return True
    elsewhere = bool(work.replaced) and not (copy.action.whole or edit.action.whole)
    return copy.clearing_saves > _LEAST_SAVED and not (elsewhere and work.written.isdisjoint(copy.result.terms.lines))
