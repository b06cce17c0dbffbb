"""All that a decision may look at. Making a situation changes nothing, so any number may stand side by side."""

from collections.abc import Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.branch import Branch, Message, Round, is_hidden
from ctxsnip.core.codec import as_value
from ctxsnip.core.cost import LONG_WINDOW, Model
from ctxsnip.core.entries import PendingSnip, Response
from ctxsnip.core.facts import UNREAD, Head, Part, token_scale
from ctxsnip.core.ids import digest
from ctxsnip.core.options import Options
from ctxsnip.core.tools import own_tool, own_tools
from ctxsnip.core.tree import Tree
from ctxsnip.core.view import View
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.identity import UNIQUE_ID
from ctxsnip.engine.layout import Layout, Rules, lay_out

# Some servers report no usage. A report older than this many responses says little.
_RECENT = 20
# Shares of the window. Cutting starts at PRESSED, a little before the clients' own compaction would, and aims at
# RELAXED, so that the next cut is far off. A rung of the ladder that ends above CRAMPED is followed by the next.
PRESSED, CRAMPED, RELAXED = 0.8, 0.6, 0.5
# The room that is kept for a reply, at least and at most, and the size at which a refusal is to be expected.
_LEAST_REPLY, _MOST_REPLY, _OVERFLOW = 0.08, 0.16, 0.97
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
    # The last reported prompt size, and what we had estimated for that prompt.
    measured: tuple[int, int]
    # The round that may not be cut because the model is still at work on it.
    in_progress: Round | None
    # The request is an aside: it gets the current view and decides nothing.
    aside: bool = False
    # After a refusal, and for one decision only: the size that the prompt must fit.
    room: int | None = None

    def under(self, view: View) -> "Situation":
        layout = lay_out(self.dialect, self.branch, view, self._rules, self.tree.signer_of, self.layout)
        return replace(self, view=view, layout=layout)

    @property
    def _rules(self) -> Rules:
        return _rules(self.head, self.tools, self.open_thinking)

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
    def frozen_until(self) -> int:
        """A cut before this message would void thinking that must stay. Only an overflow is worth that risk."""
        return (self.open_thinking or 0) if self.room is None else 0

    def responses(self) -> Iterator[Response]:
        """Yield the responses on this branch, newest first."""
        return _responses(self.branch)

    @property
    def scale(self) -> float:
        return token_scale(*self.measured)

    @property
    def estimate(self) -> int:
        return self.head.tokens + self.layout.end.tokens

    @property
    def size(self) -> int:
        """The prompt in real tokens: the last reported size, plus what came since, less what was freed since."""
        reported, estimated = self.measured
        return max(0, round(reported + (self.estimate - estimated) * token_scale(reported, estimated)))

    @property
    def window(self) -> int:
        window = self.options.window or self.head.window or self.model.window
        if (
            not (self.options.window or self.head.window)
            and (proven := self.tree.largest_prompts.get(self.head.model, 0)) > window
        ):
            # The provider took more than the list allows, so this is the long window.
            window = max(LONG_WINDOW, proven)
        return min(window, self.view.windows.get(self.head.model, window), self.room or window)

    def is_pressed(self) -> bool:
        """With no way back, nothing goes until it must."""
        return self.size > PRESSED * self.window if self.can_recall else self.is_full()

    def is_cramped(self) -> bool:
        return self.size > CRAMPED * self.window

    def is_full(self) -> bool:
        """There is no longer room for a good-sized reply."""
        window = self.window
        return self.size > window - min(max(self.head.max_output, _LEAST_REPLY * window), _MOST_REPLY * window)

    def overflows(self) -> bool:
        return self.size > _OVERFLOW * self.window

    def excess(self) -> float:
        """Return the estimated tokens that stand between the prompt and a relaxed size."""
        return (self.size - RELAXED * self.window) / self.scale

    @property
    def pending(self) -> list[PendingSnip]:
        """The model's snips that have not fired, and whose call and result this history holds."""
        unfired = (snip for uuid, snip in self.tree.snips.items() if uuid not in self.view.fired)
        return [snip for snip in unfired if self._holds_answer(snip)]

    def _holds_answer(self, snip: PendingSnip) -> bool:
        branch, call_id = self.branch, snip.call_id
        caller = branch.by_call.get(call_id)
        if caller and len(call_id) < UNIQUE_ID:
            # A short id may have been used again, so the call must also stand where it was made.
            asked = branch.by_uuid.get(snip.parent_uuid or "")
            caller = branch.messages[asked.index + 1] if asked and asked.uuid != branch.tip else None
        messages = caller.rounds[0].messages if caller and caller.rounds else []
        if not any(each.call_id == call_id and not each.failed for one in messages for each in one.facts.results):
            return False
        if len(call_id) >= UNIQUE_ID:
            return any(call.id == call_id and own_tool(call.name) == "snip" for call in messages[0].rounds[0].calls)
        made = (part for one in messages if one.facts.calls for part in self.parts(one) if part.call_id == call_id)
        return any(digest(part.arguments or {}) == snip.arguments_digest for part in made if own_tool(part.name))

    def parts(self, message: Message) -> list[Part]:
        """Decodes the message: keep what you learn from it."""
        return self.dialect.parts(as_value(message.source)) if message.source and message.facts.fixed != UNREAD else []

    def is_visible(self, message: Message) -> bool:
        return not is_hidden(message, self.view)

    def visible_rounds(self) -> list[Round]:
        return [each for each in self.branch.rounds if not each.is_hidden(self.view)]

    def why_held(self, messages: list[Message], by: Chooser) -> str:
        """Say why the user's choices keep these messages as they are; empty if they do not."""
        if by != "user" and any(message.uuid in self.view.pinned for message in messages):
            return "the user pinned it"
        if by == "auto" and any(message.uuid in self.view.restored for message in messages):
            return "the user restored it"
        return ""

    def why_kept(self, each: Round, by: Chooser) -> str:
        """Say why this round may not be removed, or have its results cleared; empty if it may."""
        if each is self.in_progress:
            return "it is the step in progress"
        if by == "auto" and (each.start == self.open_thinking or each.start < self.frozen_until):
            return "it holds the thinking of the turn under way"
        if by == "auto" and any(call.name in self.options.keep_tools for call in each.calls):
            return "its tool is one to keep"
        return each.why_fixed() or self.why_held(each.messages, by)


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
    if view is None:
        view = inherited_view(tree, branch, by_hand=open_thinking is None)
    return Situation(
        tree=tree,
        branch=branch,
        dialect=dialect,
        view=view,
        layout=lay_out(dialect, branch, view, _rules(head, tools, open_thinking), tree.signer_of, earlier),
        head=head,
        model=model,
        options=options,
        now=now,
        tools=tools,
        last_response=next(_responses(branch), None),
        measured=_measured(branch),
        in_progress=branch.in_progress(),
        aside=aside,
    )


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


def _rules(head: Head, tools: dict[str, str], open_thinking: int | None) -> Rules:
    return Rules(head.digest, "snip" in tools.values(), not head.added_tools, open_thinking, not head.repeats)


def _responses(branch: Branch) -> Iterator[Response]:
    for each in reversed(branch.rounds):
        if response := each.response:
            yield response


def _measured(branch: Branch) -> tuple[int, int]:
    for response in islice(_responses(branch), _RECENT):
        if response.usage and response.usage.prompt and response.estimate:
            return response.usage.prompt, response.estimate
    return 0, 0
