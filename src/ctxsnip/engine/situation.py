"""All that a decision may look at."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Literal

from ctxsnip.core.branch import Branch, Round, Step, is_hidden
from ctxsnip.core.codec import as_value
from ctxsnip.core.cost import LONG_WINDOW, Model
from ctxsnip.core.entries import Marker, Response
from ctxsnip.core.facts import UNREAD, Head, Part
from ctxsnip.core.ids import digest
from ctxsnip.core.options import Options
from ctxsnip.core.tools import own_tool, own_tools
from ctxsnip.core.tree import Tree
from ctxsnip.core.view import View
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.layout import Layout, Terms
from ctxsnip.engine.matching import UNIQUE_ID

# Some servers report no usage. A report older than this many responses says little.
_RECENT = 20
Chooser = Literal["user", "model", "auto"]


def declared_tools(head: Head, branch: Branch) -> dict[str, str]:
    return own_tools([*head.tools, *(name for step in branch.declaring for name in step.facts.tools)])


def thinking_must_stay(head: Head, branch: Branch) -> int | None:
    """In manual mode, return where the thinking stands that opens the tool loop under way."""
    lead, opening = None, True
    for step in branch.steps[branch.open_turn() :] if head.manual_thinking else ():
        if step.facts.thinking and opening:
            lead = step.index
        opening = step.facts.typed or (opening and not step.facts.thinking)
    return lead


def inherited_view(tree: Tree, branch: Branch, *, by_hand: bool = True) -> View:
    return tree.inherited(((step.uuid, step.facts.thinking) for step in reversed(branch.steps)), by_hand=by_hand)


@dataclass(frozen=True)
class Situation:
    """The newest situation of a branch owns its layout: make a new one, with `under`, rather than keep an old one."""

    tree: Tree
    layout: Layout
    view: View
    head: Head
    model: Model
    options: Options
    now: float
    # The request is an errand: it gets the current view and decides nothing.
    aside: bool = False
    # A response is under way that the branch does not hold yet, so its last round is finished.
    replying: bool = False
    # For one decision only, a window smaller than the model's.
    room: int | None = None

    def __post_init__(self) -> None:
        tagging = "snip" in self.tools.values()
        terms = Terms(self.head.digest, tagging, not self.head.added_tools, self.open_thinking, not self.head.repeats)
        self.layout.update(self.view, terms, self.tree.signer_of)

    def under(self, view: View) -> "Situation":
        return replace(self, view=view)

    @property
    def branch(self) -> Branch:
        return self.layout.branch

    @property
    def dialect(self) -> Dialect:
        return self.layout.dialect

    @cached_property
    def tools(self) -> dict[str, str]:
        """Our tools that the request declares: from the client's name for each to "snip" or "recall"."""
        return declared_tools(self.head, self.branch)

    @property
    def can_recall(self) -> bool:
        return "recall" in self.tools.values()

    @cached_property
    def open_thinking(self) -> int | None:
        return thinking_must_stay(self.head, self.branch)

    @property
    def frozen_until(self) -> int:
        """A cut before this step would void thinking that must stay. Only an overflow is worth that risk."""
        return (self.open_thinking or 0) if self.room is None else 0

    def responses(self) -> Iterator[Response]:
        """Yield the responses on this branch, newest first."""
        for each in reversed(self.branch.rounds):
            if response := each.response:
                yield response

    @cached_property
    def last_response(self) -> Response | None:
        return next(self.responses(), None)

    @cached_property
    def _measured(self) -> tuple[int, int]:
        """The last reported prompt size, and what we had estimated for that prompt."""
        for response in islice(self.responses(), _RECENT):
            if response.usage and response.usage.prompt and response.estimate:
                return response.usage.prompt, response.estimate
        return 0, 0

    @property
    def scale(self) -> float:
        """Real tokens for each estimated one."""
        reported, estimated = self._measured
        return min(2.0, max(0.5, reported / estimated)) if estimated else 1.0

    @property
    def estimate(self) -> int:
        return self.head.tokens + self.layout.end.tokens

    @property
    def size(self) -> int:
        """The prompt in real tokens: the last reported size, plus what came since, less what was freed since."""
        reported, estimated = self._measured
        return max(0, round(reported + (self.estimate - estimated) * self.scale))

    @property
    def window(self) -> int:
        window = self.options.window or self.model.window
        if not self.options.window and (proven := self.tree.largest_prompts.get(self.head.model, 0)) > window:
            # The provider took more than the list allows, so this is the long window.
            window = max(LONG_WINDOW, proven)
        return min(window, self.view.windows.get(self.head.model, window), self.room or window)

    @cached_property
    def markers(self) -> list[Marker]:
        """The model's snips that have not fired, and whose call and result this history holds."""
        waiting = (marker for uuid, marker in self.tree.markers.items() if uuid not in self.view.fired)
        return [marker for marker in waiting if self._holds_answer(marker)]

    def _holds_answer(self, marker: Marker) -> bool:
        branch, call_id = self.branch, marker.call_id
        caller = branch.by_call.get(call_id)
        if caller and len(call_id) < UNIQUE_ID:
            # A short id may have been used again, so the call must also stand where it was made.
            asked = branch.by_uuid.get(marker.parent_uuid or "")
            caller = branch.steps[asked.index + 1] if asked and asked.uuid != branch.tip else None
        steps = caller.rounds[0].steps if caller and caller.rounds else []
        if not any(result.call_id == call_id and not result.failed for step in steps for result in step.facts.results):
            return False
        if len(call_id) >= UNIQUE_ID:
            return any(call.id == call_id and own_tool(call.name) == "snip" for call in steps[0].rounds[0].calls)
        made = (part for step in steps if step.facts.calls for part in self.parts(step) if part.call_id == call_id)
        return any(digest(part.arguments or {}) == marker.arguments_digest for part in made if own_tool(part.name))

    def parts(self, step: Step) -> list[Part]:
        """Decodes the message: keep what you learn from it."""
        return self.dialect.parts(as_value(step.source)) if step.source and step.facts.fixed != UNREAD else []

    def is_visible(self, step: Step) -> bool:
        return not is_hidden(step, self.view)

    def visible_rounds(self) -> list[Round]:
        return [each for each in self.branch.rounds if not each.is_hidden(self.view)]

    def why_held(self, steps: list[Step], by: Chooser) -> str:
        """Say why the user's choices keep these messages as they are; empty if they do not."""
        if by != "user" and any(step.uuid in self.view.pinned for step in steps):
            return "the user pinned it"
        if by == "auto" and any(step.uuid in self.view.restored for step in steps):
            return "the user restored it"
        return ""

    def why_kept(self, each: Round, by: Chooser) -> str:
        """Say why this round may not be removed, or have its results cleared; empty if it may."""
        if each is self._in_progress:
            return "it is the step in progress"
        if by == "auto" and (each.start == self.open_thinking or each.start < self.frozen_until):
            return "it holds the thinking of the turn under way"
        if by == "auto" and any(call.name in self.options.keep_tools for call in each.calls):
            return "its tool is one to keep"
        return each.why_fixed() or self.why_held(each.steps, by)

    @cached_property
    def _in_progress(self) -> Round | None:
        return None if self.replying else self.branch.in_progress()
