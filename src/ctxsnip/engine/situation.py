"""All that a decision may look at. Making a situation changes nothing, so any number may stand side by side."""

from collections.abc import Collection, Iterator
from itertools import islice, takewhile
from math import inf
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.branch import Branch, Message, Round, is_hidden
from ctxsnip.core.codec import as_value
from ctxsnip.core.cost import LONG_WINDOW, Model
from ctxsnip.core.entries import PendingSnip, Response
from ctxsnip.core.facts import UNREAD, Head, Part
from ctxsnip.core.ids import digest, is_unguessable
from ctxsnip.core.options import Options
from ctxsnip.core.tools import own_tool, own_tools
from ctxsnip.core.tree import Tree
from ctxsnip.core.view import View
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.text_agents import output_parts, written_tools
from ctxsnip.engine import thinking
from ctxsnip.engine.layout import Layout, Rules, lay_out

# Some servers report no usage. A report older than this many responses says little.
_RECENT = 20
# Shares of the window. Cutting starts at PRESSED, a little before the clients' own compaction would, and aims at
# RELAXED, so that the next cut is far off. A rung of the ladder that ends above CRAMPED is followed by the next.
PRESSED, CRAMPED, RELAXED = 0.8, 0.6, 0.5
# From this share on, a cut reaches far back. If one cannot get below it, some of what is kept gives way.
NEARLY_FULL = 0.7
# The room that is kept for a reply, at least and at most, and the size at which a refusal is to be expected.
_LEAST_REPLY, _MOST_REPLY, _OVERFLOW = 0.08, 0.16, 0.97
_STEPS = 8
# A cut that must be made leaves room for this many more rounds of the usual size, or else this share for older ones.
_ROUNDS_AHEAD, _LEAST_LEFT = 4, 0.1
# A size is only estimated, so a budget is met with this share to spare, and that share of the newest round.
_SPARE, _UNMEASURED = 0.02, 0.1
# A budget leaves no room for work once the opening takes this share of it.
_ALL_OPENING = 0.9
# Manual thinking freezes all that came before a turn, so that may take no more than this share of a budget.
_FROZEN = 0.55
Chooser = Literal["user", "model", "auto"]


class Situation(Struct, frozen=True, kw_only=True):
    """A branch under a view, at one moment. It holds for as long as the branch is not changed."""

    tree: Tree
    branch: Branch
    dialect: Dialect
    view: View
    layout: Layout
    head: Head
    model: Model
    options: Options
    now: float
    # Our tools that the request declares: from the client's name for each to "snip" or "recall".
    tools: dict[str, str]
    last_response: Response | None
    # The last response that came with the size of its prompt.
    last_report: Response | None
    # The round that may not be cut because the model is still at work on it.
    in_progress: Round | None
    # The request is an aside: it gets the current view and decides nothing.
    aside: bool = False
    # After a refusal, and for one decision only: the size that the prompt must fit.
    room: int | None = None
    # What the user restored is safe from automatic cuts, unless the conversation could not go on.
    spares_restored: bool = True

    def under(self, view: View) -> "Situation":
        layout = lay_out(self.dialect, self.branch, view, self._rules, self.tree.signer_of, self.layout)
        return replace(self, view=view, layout=layout)

    @property
    def _rules(self) -> Rules:
        return _rules(self.head, self.tools, self.open_thinking, self.layout.rules.binds, self.options)

    @property
    def can_recall(self) -> bool:
        return "recall" in self.tools.values()

    @property
    def can_snip(self) -> bool:
        return "snip" in self.tools.values()

    @property
    def may_edit(self) -> bool:
        return not (self.options.shadow or self.head.repeats or "everything" in self.view.refused)

    @property
    def is_automatic(self) -> bool:
        return self.options.auto and self.may_edit and "auto" not in self.view.refused

    @property
    def open_thinking(self) -> int | None:
        """See `thinking_must_stay`."""
        return self.layout.rules.keep_thinking_at

    @property
    def thinking_stays_from(self) -> int:
        """The position from which a cut leaves the thinking of the rounds that stay."""
        rules = self.layout.rules
        if rules.keep_thinking:
            return 0
        return len(self.branch.messages) if rules.binds else thinking.last_finished_turn(self.branch)

    @property
    def waits_for_turn(self) -> bool:
        """Any cut would void the thinking that the open tool loop needs."""
        return self.open_thinking is not None and self.layout.rules.binds

    @property
    def frozen_until(self) -> int:
        """A cut before this message would void thinking that must stay. Only an overflow is worth that risk."""
        return (self.open_thinking or 0) if self.room is None and self.waits_for_turn else 0

    def responses(self) -> Iterator[Response]:
        """Yield the responses on this branch, newest first."""
        return _responses(self.branch)

    @property
    def scale(self) -> float:
        return self.last_report.scale if self.last_report else 1.0

    @property
    def estimate(self) -> int:
        return self.head.tokens + self.layout.end.tokens

    @property
    def size(self) -> int:
        """The prompt in real tokens: the last reported size, plus what came since, less what was freed since."""
        if (last := self.last_report) is None:
            return self.estimate
        return max(0, round(last.measured + (self.estimate - last.estimate) * last.scale))

    @property
    def window(self) -> int:
        """What the prompt is kept within: the model's window, or the client's own, so that it does not compact."""
        own = self.model.client_window if self.can_recall else 0
        return min(own or self.limit, self.limit)

    @property
    def limit(self) -> int:
        """The most that the provider takes."""
        if given := self.options.window:
            return min(given, self.room or given)
        window = self.head.window or self.model.window
        if not self.head.window and (proven := self.tree.largest_prompts.get(self.head.model, 0)) > window:
            # The provider took more than the list allows, so this is the long window.
            window = max(LONG_WINDOW, proven)
        return min(window, self.view.windows.get(self.head.model, window), self.room or window)

    @property
    def opening(self) -> float:
        """The size of all that comes before the first reply, which no cut takes."""
        first = self.branch.opening
        return (self.head.tokens + sum(each.facts.tokens for each in first if not each.facts.output)) * self.scale

    @property
    def budget(self) -> int | None:
        """The user's, or before a turn with manual thinking the share of it that the turn may start from."""
        if not (given := self.options.budget) or self.view.paused:
            return None
        opening = self.opening
        budget = with_opening(given, opening)
        return round(opening + _FROZEN * (budget - opening) if self.is_last_chance else budget)

    @property
    def is_last_chance(self) -> bool:
        """A turn with manual thinking is about to start, and nothing before it can be cut until it ends."""
        freezes = self.head.manual_thinking and self.layout.rules.binds and self.open_thinking is None
        return freezes and not self.in_progress

    @property
    def space(self) -> int:
        """The window, or a smaller budget."""
        return min(self.window, self.budget or self.window)

    def mark(self, share: float) -> float:
        """Return the size at which this share is used: of the window, or of what a budget leaves after the opening."""
        budget = self.budget
        return min(share * self.window, inf if budget is None else share * budget + (1 - share) * self.opening)

    def is_over_budget(self) -> bool:
        return self.options.budget is not None and self.size > self._within_budget()

    def _within_budget(self) -> float:
        if (budget := self.budget) is None:
            return inf
        read = self.branch.read_until()
        unread = takewhile(lambda each: not each.message or each.message.index >= read, reversed(self.layout.pieces))
        # What is new may be denser than all before it, as JSON is after prose.
        doubt = max(_UNMEASURED * self.scale, 1 - self.scale)
        return (1 - _SPARE) * budget - doubt * sum(each.tokens for each in unread)

    def is_pressed(self) -> bool:
        """With no way back, nothing goes until it must."""
        if self.is_over_budget():
            return True
        if not self.can_recall:
            return self.is_full()
        size, window = self.size, self.window
        if window != self.model.client_window or not CRAMPED * window < size <= PRESSED * window:
            return size > PRESSED * window
        # The client adds the next results to this prompt's size, and compacts before we have seen them.
        # One large step may bring another at once. Two are a habit.
        steps = [0, 0, *(each.tokens for each in self.branch.rounds[-_STEPS:])]
        step = max(steps[-1], sorted(steps)[-2] / PRESSED) * self.scale
        return size + step > self.model.compacts_at

    def is_cramped(self) -> bool:
        return self.size > self.mark(CRAMPED)

    def is_full(self) -> bool:
        """There is no longer room for a good-sized reply."""
        window = self.window
        return self.size > window - min(max(self.head.max_output, _LEAST_REPLY * window), _MOST_REPLY * window)

    def overflows(self) -> bool:
        return self.size > _OVERFLOW * self.limit

    def must_shrink(self) -> bool:
        return self.overflows() or self.is_over_budget()

    @property
    def most(self) -> float:
        """The largest size at which the prompt need not shrink."""
        return min(_OVERFLOW * self.limit, self._within_budget())

    def restored_fills(self) -> bool:
        """Whether what the user restored leaves too little room for the rest."""
        restored = self.view.restored
        pieces = (piece for piece in self.layout.pieces if piece.message and piece.message.uuid in restored)
        tokens = sum(piece.tokens for piece in pieces) if restored else 0
        return tokens > 0 and (self.head.tokens + tokens) * self.scale > RELAXED * self.window

    @property
    def relaxed(self) -> float:
        """The size at which a cut for room aims. With large rounds it is lower, or the next cut would come at once."""
        newest = [each.tokens * self.scale for each in self.branch.rounds[-_ROUNDS_AHEAD:]] or [0]
        pressed = min(PRESSED * self.window, self.most)
        least = self.opening + newest[-1] + _LEAST_LEFT * pressed
        return min(self.mark(RELAXED), max(least, pressed - _ROUNDS_AHEAD * sorted(newest)[(len(newest) - 1) // 2]))

    def excess(self) -> float:
        """Return the estimated tokens that stand between the prompt and a relaxed size."""
        return (self.size - self.relaxed) / self.scale

    @property
    def pending(self) -> list[PendingSnip]:
        """The model's snips that have not fired, and whose call and result this history holds."""
        calls, messages = self.branch.by_call, self.branch.by_uuid
        near = [snip for snip in self.tree.unfired(self.view) if snip.call_id in calls or snip.parent_uuid in messages]
        return [snip for snip in near if self._holds_answer(snip)]

    def _holds_answer(self, snip: PendingSnip) -> bool:
        # Its id may have been used again, or rewritten by the client, so look also at where the call was made.
        branch = self.branch
        asked = branch.by_uuid.get(snip.parent_uuid or "")
        callers = [
            branch.by_call.get(snip.call_id),
            *(branch.messages[asked.index + 1 : asked.index + 2] if asked else ()),
        ]
        return any(each and each.rounds and self._answers(each.rounds[0], snip) for each in callers)

    def _answers(self, each: Round, snip: PendingSnip) -> bool:
        answered = {
            result.call_id for message in each.messages for result in message.facts.results if not result.failed
        }
        ids = {call.id for call in each.calls if call.id in answered and own_tool(call.name) == "snip"}
        if not ids or (snip.call_id in ids and is_unguessable(snip.call_id)):
            return bool(ids)
        made = (part for one in each.messages if one.facts.calls for part in self.parts(one) if part.call_id in ids)
        # A call that was itself seen and answered has a snip of its own.
        made = (part for part in made if part.call_id == snip.call_id or part.call_id not in self.tree.calls)
        return any(digest(part.arguments or {}) == snip.arguments_digest for part in made)

    def parts(self, message: Message) -> list[Part]:
        """Decodes the message: keep what you learn from it."""
        parts = self.dialect.parts(as_value(message.source)) if message.source and message.facts.fixed != UNREAD else []
        return output_parts(parts) if message.facts.plain_output else parts

    def is_visible(self, message: Message) -> bool:
        return not is_hidden(message, self.view)

    def visible_rounds(self) -> list[Round]:
        replies = (piece.message for piece in self.layout.pieces if piece.side == "assistant" and piece.message)
        return list(dict.fromkeys(message.rounds[0] for message in replies))

    def why_held(self, messages: list[Message], by: Chooser) -> str:
        """Say why the user's choices keep these messages as they are; empty if they do not."""
        if by != "user" and any(message.uuid in self.view.pinned for message in messages):
            return "the user pinned it"
        if by == "auto" and self.spares_restored and any(message.uuid in self.view.restored for message in messages):
            return "the user restored it"
        return ""

    def why_kept(self, each: Round, by: Chooser, *, results_only: bool = False) -> str:
        """Say why this round may not be removed, or have its results cleared; empty if it may."""
        if each is self.in_progress:
            return "it is the step in progress"
        if by == "auto" and ((each.start == self.open_thinking and not results_only) or each.start < self.frozen_until):
            return "it holds the thinking of the turn under way"
        if by == "auto" and each is self.branch.rounds[-1] and each.acts:
            return "the model has not read it yet"
        options = self.options
        if (
            by == "auto"
            and (options.keep_tools or options.tool_kinds)
            and any(map(options.keeps_tool, self.tools_of(each)))
        ):
            return "its tool is one to keep"
        return each.why_fixed() or self.why_held(each.messages, by)

    def tools_of(self, each: Round) -> Collection[str]:
        return written_tools(self.parts(each.messages[0])) if each.is_in_words else [call.name for call in each.calls]


def situate(
    tree: Tree,
    branch: Branch,
    dialect: Dialect,
    head: Head,
    model: Model,
    options: Options,
    now: float,
    *,
    view: View | None = None,
    aside: bool = False,
    earlier: Layout | None = None,
) -> Situation:
    """Lay out a branch, by default under the view that it has inherited. `earlier` only saves work."""
    tools, open_thinking = declared_tools(head, branch), thinking_must_stay(head, branch)
    # In another format, signed thinking is Claude's, whatever a gateway calls the model.
    binds = thinking.binds(head.model, listed=model.known and not options.prices and dialect.name == "anthropic")
    binds = binds if options.thinking == "auto" else options.thinking == "drop"
    if view is None:
        view = inherited_view(tree, branch, by_hand=open_thinking is None)
    rules = _rules(head, tools, open_thinking, binds, options)
    return Situation(
        tree=tree,
        branch=branch,
        dialect=dialect,
        view=view,
        layout=lay_out(dialect, branch, view, rules, tree.signer_of, earlier),
        head=head,
        model=model.keeping(head.cache_seconds),
        options=options,
        now=now,
        tools=tools,
        last_response=next(_responses(branch), None),
        last_report=next(
            (each for each in islice(_responses(branch), _RECENT) if each.measured and each.estimate), None
        ),
        in_progress=branch.in_progress(),
        aside=aside,
    )


def with_opening(budget: int, opening: float) -> float:
    """A budget that the opening alone fills counts for the rest only."""
    return budget if opening < _ALL_OPENING * budget else opening + budget


def declared_tools(head: Head, branch: Branch) -> dict[str, str]:
    return own_tools(sum([message.facts.tools for message in branch.declaring], head.tools))


def thinking_must_stay(head: Head, branch: Branch) -> int | None:
    """In manual mode, return where the thinking stands that opens the tool loop under way."""
    lead, opening = None, True
    for message in branch.messages[branch.open_turn() :] if head.manual_thinking else ():
        if message.facts.thinking and opening:
            lead = message.index
        opening = message.facts.typed or bool(message.facts.output) or (opening and not message.facts.thinking)
    return lead


def inherited_view(tree: Tree, branch: Branch, *, by_hand: bool = True) -> View:
    backwards = ((message.uuid, message.facts.thinking) for message in reversed(branch.messages))
    return tree.inherited(backwards, by_hand=by_hand)


def _rules(head: Head, tools: dict[str, str], open_thinking: int | None, binds: bool, options: Options) -> Rules:
    tagging = "snip" in tools.values()
    return Rules(
        head.digest, tagging, not head.added_tools, open_thinking, not head.repeats, options.thinking == "keep", binds
    )


def _responses(branch: Branch) -> Iterator[Response]:
    for each in reversed(branch.rounds):
        if response := each.response:
            yield response
