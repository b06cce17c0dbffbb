"""What is kept by rule, however unlikely it seems to be needed."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from ctxsnip.core.branch import Round
from ctxsnip.engine.situation import PRESSED, Situation
from ctxsnip.policy.actions import Action, last_part
from ctxsnip.policy.features import Prompt, ToolUse, Work

# In rounds: a file touched this lately is being worked on, or this lately in a cramped window. What was fetched again
# this lately is wanted.
WORKING, WORKING_CRAMPED, FETCHED_AGAIN = 5, 3, 20
# In prompts: how long a report stays once the user has turned to something else, and a file that they pointed to once
# the model has changed it.
REPORT_TURNS, CHANGED_TURNS = 2, 2
# A prompt with fewer words than this, such as "yes, do 2", has no topic of its own. A report outlasts only so many.
_LEAST_TOPIC, _MOST_TURNS = 3, 5
# A prompt is on a report's topic if the report holds this share of its words.
_ON_TOPIC = 0.6
# A history that has outgrown the window cannot keep everything by rule. What the model was given to read then gets this
# share of the window, and what models wrote that one. The first of each kind stays if it is no larger than the third.
GIVEN_SHARE, OWN_SHARE, LARGEST = 0.06, 0.03, 0.25
# Where nothing else makes room, all that is kept gets this share.
LAST_SHARE = 0.15
_FEW_CHANGES = 3
_PROSE = r"\.(?:mdx?|mdc|markdown|txt|rst|adoc|org|pdf|docx?|feature)"
_STEERS = (
    "plan|planning|todo|task|spec|specification|requirement|design|architecture|prd|srs|rfc|adr|proposal|roadmap|brief"
    "|stor(?:y|ie)|acceptance|convention|guideline|rule|instruction|contributing|agent|claude|gemini|skill"
)
# The word is in the file's name, or it is the name of one of the last folders.
_GUIDE = re.compile(
    rf"(?<![a-z])(?:{_STEERS})s?(?![a-z])[^/]*{_PROSE}$|(?:^|/)\.?(?:{_STEERS})s?(?:(?:/[^/]+){{1,3}}{_PROSE})?$"
    r"|/\.(?:claude|codex|agents|opencode)/(?:.*/)?skills/|/skills/[^/]+/(?:references?|assets|templates)/"
    r"|(?:^|/)\.\w+rules$"
)
_DOCUMENT = re.compile(rf"{_PROSE}$", re.I)
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LONGEST_PATH = 300
# A result of up to this many tokens may be a client's word that a file is unchanged, and not the file.
STUB, _ANY_SIZE = 100, 10**9


class InView(NamedTuple):
    """A round in view."""

    round: Round
    work: Work
    # In rounds, from 1 for the newest.
    age: int
    # How many prompts came before it.
    turn: int


_Source = list[tuple[InView, ToolUse]]


class Kept(NamedTuple):
    # These go only if nothing else makes room, and those of them that go last of all.
    always: set[ToolUse]
    last: set[ToolUse]
    # The files being worked on. They go only to make room.
    in_use: set[ToolUse]
    # What a later copy in view has replaced.
    outdone: set[ToolUse]


def kept(situation: Situation, rounds: Sequence[InView], prompts: Sequence[Prompt]) -> Kept:
    found = Kept(set(), set(), set(), _outdone(situation, rounds))
    touched = dict.fromkeys(prompts[-1].mentions, 0) if prompts and _is_fresh(rounds, prompts) else {}
    lists, taken = set[str](), _taken(situation, rounds)
    working = WORKING_CRAMPED if situation.is_cramped() else WORKING
    pointed = _pointed_to(rounds, prompts, found.outdone)
    # Each file, address or report that steers the work, with all that shows it as it is now, newest first.
    sources: dict[object, _Source] = {}
    # Those that are small or soon over, and so need no share.
    brief: set[ToolUse] = set()
    named = _named(situation, rounds) - found.outdone
    for each in reversed(rounds):
        for done in reversed(each.work.uses):
            action, kind = done.action, done.action.kind
            idle = min((touched.setdefault(file, each.age) for file in _files(action)), default=WORKING + 1)
            if kind == "lasting" or (kind == "list" and action.tool not in lists):
                sources[done] = [(each, done)]
                brief.add(done)
            lists.add(action.tool)
            if done in found.outdone or done in sources:
                continue
            if idle <= working:
                found.in_use.add(done)
            again = each.age <= FETCHED_AGAIN and action.looks and (kind == "recall" or _name(action) in taken)
            # Output that came with a prompt belongs to that prompt's turn.
            since = each.turn + situation.branch.by_uuid[done.uuid].facts.typed
            steers = done in pointed or _is_guide(done)
            if again and not steers:
                sources[done] = [(each, done)]
                brief.add(done)
            elif steers or (kind == "report" and _is_current(done, prompts[since:])):
                sources.setdefault(action.paths or action.changed or done, []).append((each, done))
    ranked, window = sorted(sources.values(), key=partial(_rank, pointed)), situation.space / situation.scale
    if situation.head.tokens + situation.branch.tokens > PRESSED * window:
        own = [source for source in ranked if source[0][1] not in brief and _is_own(source)]
        given = [source for source in ranked if source[0][1] not in brief and not _is_own(source)]
        found.always.update(brief, _fitting(own, OWN_SHARE, window), _fitting(given, GIVEN_SHARE, window))
    else:
        found.always.update(done for source in ranked for _, done in source)
    found.last.update(_fitting(ranked, LAST_SHARE, window) & found.always)
    found.always.update(named)
    found.last.update(named)
    return found


def _named(situation: Situation, rounds: Sequence[InView]) -> set[ToolUse]:
    """Return what shows or changes the files that the user has asked to keep."""
    keeps = situation.options.keeps_file
    uses = (done for each in rounds for done in each.work.uses) if situation.options.keep_files else ()
    return {done for done in uses if not done.failed and any(map(keeps, (*done.action.paths, *done.action.changed)))}


def _rank(pointed: set[ToolUse], source: _Source) -> tuple[bool, bool, int]:
    """Documents come before code and pages, what the user pointed to before the rest, and then the latest."""
    is_document = any(_DOCUMENT.search(path) or _guides(path) for _, done in source for path in done.action.paths)
    given = not _is_own(source)
    return given and not is_document, given and pointed.isdisjoint(done for _, done in source), source[0][0].age


def _is_own(source: _Source) -> bool:
    """Whether a model wrote it: a report, or a document that it has made or goes on changing."""
    changes = [done.action for _, done in source if done.action.changed]
    return source[0][1].action.kind == "report" or len(changes) > _FEW_CHANGES or any(each.whole for each in changes)


def _fitting(sources: list[_Source], share: float, window: float) -> set[ToolUse]:
    room, fitting = share * window, set[ToolUse]()
    for source in sources:
        size = sum(done.result.tokens + each.work.reply_tokens // len(each.work.uses) for each, done in source)
        if size <= (room if fitting else LARGEST * window):
            fitting.update(done for _, done in source)
            room -= size
    return fitting


def _files(action: Action) -> frozenset[str]:
    return action.files.union(map(last_part, action.changed)) if action.changed else action.files


def _is_fresh(rounds: Sequence[InView], prompts: Sequence[Prompt]) -> bool:
    """Whether the latest prompt came within the last few rounds."""
    return len(rounds) <= WORKING or rounds[-WORKING].turn < len(prompts)


def is_copy(done: ToolUse) -> bool:
    """Whether it shows a file's text as it was then."""
    return bool(done.action.files) and not done.failed and (done.action.kind != "edit" or done.action.whole)


def _outdone(situation: Situation, rounds: Sequence[InView]) -> set[ToolUse]:
    found: set[ToolUse] = set()
    # By call and by path, the size of the largest later copy. A client may answer "unchanged" in place of one.
    later: dict[object, int] = {}
    for each in reversed(rounds):
        for done in reversed(each.work.uses):
            action, size = done.action, done.result.tokens
            same = (done.asked if action.files and action.looks else done.fingerprint,)
            if any(keys and all(2 * later.get(key, -1) >= size for key in keys) for keys in (same, action.paths)):
                found.add(done)
            elif action.kind == "edit" and action.whole and not done.failed:
                later |= dict.fromkeys(action.paths, _ANY_SIZE)
            elif not done.failed and done.id not in situation.view.cleared.get(done.uuid, ()):
                for key in (*same, *(action.paths if action.whole and size > STUB else ())):
                    later[key] = max(size, later.get(key, 0))
    return found


def _is_current(report: ToolUse, later: Sequence[Prompt]) -> bool:
    """Whether the user may still be on this report's topic, or is back on it."""
    if len(later) < REPORT_TURNS:
        return True
    topics = [prompt.topic for prompt in later[-_MOST_TURNS:] if len(prompt.topic) >= _LEAST_TOPIC]
    if len(later) < _MOST_TURNS and len(topics) < REPORT_TURNS:
        return True
    return any(len(topic & report.topic) >= _ON_TOPIC * len(topic) for topic in topics[-1:])


def _is_guide(done: ToolUse) -> bool:
    """Whether it shows or changes instructions, a skill, a plan, requirements or a design."""
    return not done.failed and any(map(_guides, (*done.action.paths, *done.action.changed)))


@lru_cache(maxsize=4096)
def _guides(path: str) -> bool:
    return bool(_GUIDE.search(_CAPITAL.sub("-", path[-_LONGEST_PATH:]).replace("\\", "/").lower()))


def _pointed_to(rounds: Sequence[InView], prompts: Sequence[Prompt], outdone: set[ToolUse]) -> set[ToolUse]:
    """Return the reads that answer a mention: those of its turn, or else the first after that is not outdone."""
    answers: dict[str, list[ToolUse]] = {}
    mentioned: dict[str, int] = {}
    changed: set[str] = set()
    heard = 0
    for _, work, _, turn in rounds:
        for prompt in prompts[heard:turn]:
            heard += 1
            mentioned |= dict.fromkeys(prompt.mentions, heard)
        for done in (done for done in work.uses if not done.failed):
            for name in mentioned.keys() & (_files(done.action) | done.action.references):
                found = answers.setdefault(name, [])
                if name in map(last_part, done.action.changed):
                    changed.add(name)
                elif done not in outdone and (not found or (turn == mentioned[name] and name not in changed)):
                    found.append(done)
    spent = {name for name in changed if len(prompts) - mentioned[name] >= CHANGED_TURNS}
    return {done for name, found in answers.items() if name not in spent for done in found}


def _name(action: Action) -> str:
    return f" {action.target}" if action.target and (action.kind == "look" or action.files) else "\0"


def _taken(situation: Situation, rounds: Sequence[InView]) -> str:
    """Return a text that names every call whose result has been cut."""
    cleared = situation.view.cleared
    actions = (done.action for each in rounds for done in each.work.uses if done.id in cleared.get(done.uuid, ()))
    return "\n".join([*situation.view.notes.values(), *(f" {action.target}" for action in actions)])
