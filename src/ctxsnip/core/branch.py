"""One path through a conversation, grouped into rounds. It grows and shrinks at its end only."""

from dataclasses import dataclass, field

from ctxsnip.core.codec import Payload
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import Call, Facts
from ctxsnip.core.view import View


@dataclass(slots=True, eq=False)
class Step:
    """One message, as the client sent it this time."""

    uuid: str
    source: Payload
    facts: Facts
    tagged: bool = False
    response: Response | None = None
    index: int = 0
    # More than one where it answers calls of several rounds; none for typed and system messages.
    rounds: tuple["Round", ...] = ()
    # Removed messages stood just before it, and a headless session has freed them.
    after_gap: bool = False
    # The last form in which it was sent, under the key that made it, so that nothing is encoded twice.
    shown: tuple[object, Payload | None, int] | None = None

    @property
    def taggable(self) -> bool:
        """A result that a program will parse must stay exactly as it is."""
        facts = self.facts
        for_code = any(call.for_code for each in self.rounds for call in each.calls)
        return facts.side == "user" and (facts.typed or bool(facts.results)) and not for_code


@dataclass(slots=True, eq=False)
class Round:
    """One model response and the results of its calls: the unit that is cut."""

    steps: list[Step] = field(default_factory=list)

    @property
    def start(self) -> int:
        return self.steps[0].index

    @property
    def calls(self) -> list[Call]:
        return [call for step in self.steps if step.rounds[0] is self for call in step.facts.calls]

    @property
    def response(self) -> Response | None:
        return next((step.response for step in self.steps if step.response), None)

    @property
    def tokens(self) -> int:
        return sum(step.facts.tokens for step in self.steps)

    @property
    def instructs(self) -> bool:
        """Instructions ride inside its results, so they can be cleared around but not removed."""
        return any(result.instruction_tokens for step in self.steps for result in step.facts.results)

    @property
    def named_by(self) -> Step:
        """The message whose id a model knows the round by."""
        return self.steps[-1]

    def unanswered(self, *, running: bool = False) -> list[Call]:
        """Return the calls with no result, and on request those with more to come."""
        results = (result for step in self.steps for result in step.facts.results)
        answered = {result.call_id for result in results if not (running and result.running)}
        return [call for call in self.calls if call.id not in answered]

    def why_fixed(self) -> str:
        """Say why the provider's rules forbid cutting it; empty if they do not."""
        for step in self.steps:
            if step.facts.fixed:
                return step.facts.fixed
            if len(step.rounds) > 1:
                return "its results share a message with another step"
        if any(call.answered != "next" for call in self.unanswered(running=True)):
            return "a call in it is still running"
        return "a call in it is still running" if self.unanswered(running=True) != self.unanswered() else ""

    def is_hidden(self, view: View) -> bool:
        """Calls and results never part: a round goes whole, or comes back whole when a further result arrives."""
        hidden = [view.hides(step.uuid) for step in self.steps]
        if all(hidden) or not any(hidden):
            return hidden[0] and all(len(step.rounds) == 1 for step in self.steps)
        # The client has regrouped or reworded parts of it, which are new messages now. The calls decide.
        calling = [gone for gone, step in zip(hidden, self.steps, strict=True) if step.facts.calls]
        answered = [result.call_id for step in self.steps for result in step.facts.results]
        return bool(calling) and all(calling) and len(answered) == len(set(answered)) and not self.why_fixed()


def is_hidden(step: Step, view: View) -> bool:
    return step.rounds[0].is_hidden(view) if step.rounds else view.hides(step.uuid)


class Branch:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.sources: list[Payload] = []
        self.rounds: list[Round] = []
        self.by_uuid: dict[str, Step] = {}
        self.by_call: dict[str, Step] = {}
        # Some servers use a call id again. These are the earlier calls that had it.
        self._shadowed: dict[str, list[Step]] = {}
        # The few messages that declare tools, and the size of everything as the client sent it.
        self.declaring: list[Step] = []
        self.tokens = 0
        # The first position that has changed since a layout last looked.
        self.changed_from = 0

    @property
    def tip(self) -> str | None:
        return self.steps[-1].uuid if self.steps else None

    def append(self, step: Step) -> None:
        facts = step.facts
        step.index = len(self.steps)
        rounds = [self._round_for(step)] if facts.side == "assistant" else []
        for result in facts.results:
            caller = self.by_call.get(result.call_id)
            if caller and caller.rounds[0] not in rounds:
                rounds.append(caller.rounds[0])
        step.rounds = tuple(rounds)
        for each in rounds:
            each.steps.append(step)
        self.steps.append(step)
        self.sources.append(step.source)
        self.by_uuid[step.uuid] = step
        if facts.side == "assistant":
            for call in facts.calls:
                if call.id in self.by_call:
                    self._shadowed.setdefault(call.id, []).append(self.by_call[call.id])
                self.by_call[call.id] = step
        if facts.tools:
            self.declaring.append(step)
        self.tokens += facts.tokens + facts.thinking_tokens
        self._touch(step)

    def _round_for(self, step: Step) -> Round:
        if self.rounds:
            last, before = self.rounds[-1], self.steps[-1]
            same_response = step.response is not None and step.response is last.response
            # A paused turn goes on in a new response. But one that follows a call with no result is a new round.
            abandoned = step.response is not None and any(call.answered == "next" for call in before.facts.calls)
            if same_response or (before.facts.side == "assistant" and not step.after_gap and not abandoned):
                return last
        self.rounds.append(Round())
        return self.rounds[-1]

    def truncate(self, length: int) -> None:
        while len(self.steps) > length:
            step = self.steps.pop()
            self.sources.pop()
            self._touch(step)
            for each in step.rounds:
                each.steps.pop()
            if self.rounds and not self.rounds[-1].steps:
                self.rounds.pop()
            del self.by_uuid[step.uuid]
            for call in step.facts.calls if step.facts.side == "assistant" else ():
                if earlier := self._shadowed.get(call.id):
                    self.by_call[call.id] = earlier.pop()
                else:
                    del self.by_call[call.id]
            if step.facts.tools:
                self.declaring.pop()
            self.tokens -= step.facts.tokens + step.facts.thinking_tokens

    def regroup(self, start: int) -> None:
        """Group the steps from `start` on afresh, now that their response is known."""
        steps = self.steps[start:]
        self.truncate(start)
        for step in steps:
            self.append(step)

    def _touch(self, step: Step) -> None:
        self.changed_from = min(self.changed_from, step.index, *(each.start for each in step.rounds))

    def open_turn(self) -> int:
        """Return where the tool loop under way began: the end of the branch if none is."""
        start = len(self.steps)
        for each in reversed(self.rounds):
            # Typed text beside or right after results does not close the loop: they are one turn to the provider.
            if not each.calls:
                break
            start = each.start
        return start

    def in_progress(self) -> Round | None:
        """Return the last round, unless the user has spoken since."""
        if not self.rounds:
            return None
        last = self.rounds[-1]
        return None if any(step.facts.typed and not step.rounds for step in self.steps[last.start :]) else last
