"""What is never picked, however little it seems to be worth."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ctxsnip.core.branch import Round
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.features import Text, ToolUse, Work

# In rounds: a file touched this lately is being worked on, and what was fetched again this lately is wanted.
WORKING, FETCHED_AGAIN = 8, 20
# In typed messages: how long a subagent's report stays, and how long a mention points to what is read.
REPORT_TURNS, POINTING_TURNS = 2, 1
_INSTRUCTIONS = re.compile(r"(?i)(?:skill|agents|claude)\.md")
_PLAN = re.compile(r"(?i).*(?<![a-z])(?:plan|todo|spec)s?(?![a-z]).*\.(?:md|txt)")


class InView(NamedTuple):
    """A round in view."""

    round: Round
    work: Work
    # In rounds, from 1 for the newest.
    age: int
    # How many typed messages came before it.
    turn: int


class Protected(NamedTuple):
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
            if done.fingerprint in later:
                found.kept.discard(done)
            elif (
                guides
                or (kind == "recall" and age <= FETCHED_AGAIN)
                or (fetches and age <= FETCHED_AGAIN and f" {action.tool} {action.target}" in taken)
                or (kind == "report" and len(mentions) - turn < REPORT_TURNS)
            ):
                found.kept.add(done)
            if done.from_user or kind == "lasting" or (kind == "list" and action.tool not in lists):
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
