"""One path through a conversation, grouped into rounds. It grows and shrinks at its end only."""

from bisect import bisect_right
from dataclasses import dataclass, field

from ctxsnip.core.codec import Payload
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import CHANGED_LINES, Call, Facts
from ctxsnip.core.view import View


@dataclass(slots=True, eq=False)
class Message:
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

    @property
    def taggable(self) -> bool:
        """A result that a program will parse must stay exactly as it is."""
        facts = self.facts
        for_code = any(call.for_code for each in self.rounds for call in each.calls)
        return facts.side == "user" and bool(facts.typed or facts.results or facts.output) and not for_code

    def _answers(self) -> set[str]:
        """Return the calls whose whole result is a person's answer. A question that failed was put to nobody."""
        asked = {call.id for each in self.rounds for call in each.calls if call.asks_person}
        return {result.call_id for result in self.facts.results if result.call_id in asked and not result.failed}

    @property
    def holds_answer(self) -> bool:
        """A person's words are inside one of its results."""
        return any(result.typed_tokens for result in self.facts.results) or bool(self._answers())

    @property
    def takes_notes(self) -> bool:
        """Text may join its last result. Beside a person's answer, it would pass for more of their words."""
        results = self.facts.results
        return (
            bool(results) and results[-1].takes_text and self.taggable and not (self.facts.fixed or self.holds_answer)
        )

    def clearable(self) -> dict[str, int]:
        """Return, by call, the tokens that only a tool wrote."""
        facts, answers = self.facts, self._answers()
        results = (*facts.results, facts.output) if facts.output else facts.results
        tokens = {
            each.call_id: max(0, each.tokens - each.instruction_tokens - each.typed_tokens)
            for each in results
            if facts.side != "assistant" and each.call_id not in answers
        }
        return tokens | {CHANGED_LINES: facts.changed_lines} if facts.changed_lines else tokens


@dataclass(slots=True, eq=False)
class Round:
    """One model response and the results of its calls: the unit that is cut."""

    # The position of its first message.
    start: int
    messages: list[Message] = field(default_factory=list)
    # The messages up to the next round that hold something to clear and are no part of this one, such as a report.
    followers: list[Message] = field(default_factory=list)

    @property
    def calls(self) -> list[Call]:
        return [call for message in self.messages if message.rounds[0] is self for call in message.facts.calls]

    @property
    def acts(self) -> bool:
        """It has calls, or asks for something in words and has the answer. Any other is a reply in words."""
        return self.is_in_words or bool(self.calls)

    @property
    def is_in_words(self) -> bool:
        return self.messages[-1].facts.plain_output == "answer"

    @property
    def response(self) -> Response | None:
        return self.messages[0].response or next((each.response for each in self.messages if each.response), None)

    @property
    def tokens(self) -> int:
        return sum(message.facts.tokens for message in self.messages)

    @property
    def instructs(self) -> bool:
        """Instructions ride inside its results, so they can be cleared around but not removed."""
        return any(result.instruction_tokens for message in self.messages for result in message.facts.results)

    @property
    def holds_answer(self) -> bool:
        return any(message.holds_answer for message in self.messages)

    @property
    def stays(self) -> bool:
        """Its results hold more than a tool's output, so a cut can only clear around the rest."""
        return self.instructs or self.holds_answer

    @property
    def named_by(self) -> Message:
        """The message whose id a model knows the round by."""
        last = self.messages[-1]
        return next(each for each in reversed(self.messages) if not each.facts.trails) if last.facts.trails else last

    def unanswered(self, *, running: bool = False) -> list[Call]:
        """Return the calls with no result, and on request those with more to come."""
        answered = {
            each.call_id for one in self.messages for each in one.facts.results if not (running and each.running)
        }
        return [call for call in self.calls if call.id not in answered]

    def why_fixed(self) -> str:
        """Say why the provider's rules forbid cutting it; empty if they do not."""
        for message in self.messages:
            if message.facts.fixed:
                return message.facts.fixed
            if len(message.rounds) > 1:
                return "its results share a message with another step"
        if any(call.answered != "next" for call in self.unanswered(running=True)):
            return "a call in it is still running"
        return "a call in it is still running" if self.unanswered(running=True) != self.unanswered() else ""

    def is_hidden(self, view: View) -> bool:
        """Calls and results never part: a round goes whole, or comes back whole when a further result arrives."""
        if len(self.messages) == 2:  # most are, and a cut asks this of all that came before it
            reply, result = self.messages
            if len(result.rounds) == len(reply.rounds) == 1 and (gone := view.hides(reply.uuid)) == view.hides(
                result.uuid
            ):
                return gone
        paired = [message for message in self.messages if not message.facts.trails]
        hidden = [view.hides(message.uuid) for message in paired]
        if all(hidden) or not any(hidden):
            return hidden[0] and all(len(message.rounds) == 1 for message in paired)
        # The client has regrouped or reworded parts of it, which are new messages now. The calls decide.
        calling = [gone for gone, message in zip(hidden, paired, strict=True) if message.facts.calls]
        answered = [result.call_id for message in self.messages for result in message.facts.results]
        return bool(calling) and all(calling) and len(answered) == len(set(answered)) and not self.why_fixed()


def is_hidden(message: Message, view: View) -> bool:
    """A message that only trails its round goes where a cut names it."""
    paired = message.rounds and not message.facts.trails
    return message.rounds[0].is_hidden(view) if paired else view.hides(message.uuid)


class Branch:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.sources: list[Payload] = []
        self.rounds: list[Round] = []
        self.by_uuid: dict[str, Message] = {}
        self.by_call: dict[str, Message] = {}
        # Some servers use a call id again. These are the earlier calls that had it.
        self._shadowed: dict[str, list[Message]] = {}
        # The few messages that declare tools, and the size of everything as the client sent it.
        self.declaring: list[Message] = []
        self.tokens = self.thinking_tokens = 0
        # Counts changes. Each pair is a revision and the first position that it changed, and both only rise.
        self.revision = 0
        self._changes: list[tuple[int, int]] = []

    @property
    def tip(self) -> str | None:
        return self.messages[-1].uuid if self.messages else None

    @property
    def opening(self) -> list[Message]:
        """The messages before the first reply."""
        return self.messages[: self.rounds[0].start] if self.rounds else self.messages

    @property
    def lasting_tip(self) -> str | None:
        for message in reversed(self.messages):
            if not message.facts.fleeting:
                return message.uuid
        return None

    def append(self, message: Message) -> None:
        facts = message.facts
        message.index = len(self.messages)
        rounds = [self._round_for(message)] if facts.side == "assistant" else []
        for result in facts.results:
            caller = self.by_call.get(result.call_id)
            if caller and caller.rounds[0] not in rounds:
                rounds.append(caller.rounds[0])
        if facts.trails and not message.after_gap and (last := self.in_progress()) and last.calls:
            rounds.append(last)
        elif facts.plain_output == "answer" and self.messages and not message.after_gap and self.messages[-1].rounds:
            rounds.append(self.messages[-1].rounds[0])
        elif (facts.output or facts.changed_lines) and self.rounds and not rounds:
            self.rounds[-1].followers.append(message)
        message.rounds = tuple(rounds)
        for each in rounds:
            each.messages.append(message)
        self.messages.append(message)
        self.sources.append(message.source)
        self.by_uuid[message.uuid] = message
        if facts.side == "assistant":
            for call in facts.calls:
                if call.id in self.by_call:
                    self._shadowed.setdefault(call.id, []).append(self.by_call[call.id])
                self.by_call[call.id] = message
        if facts.tools:
            self.declaring.append(message)
        self.tokens += facts.tokens + facts.thinking_tokens
        self.thinking_tokens += facts.all_thinking
        self._touch(message)

    def _round_for(self, message: Message) -> Round:
        if self.rounds:
            last, before = self.rounds[-1], self.messages[-1]
            same_response = message.response is not None and message.response is last.response
            # A paused turn goes on in a new response. But one that follows a call with no result is a new round.
            abandoned = message.response is not None and any(call.answered == "next" for call in before.facts.calls)
            if same_response or (before.facts.side == "assistant" and not message.after_gap and not abandoned):
                return last
        self.rounds.append(Round(message.index))
        return self.rounds[-1]

    def truncate(self, length: int) -> None:
        while len(self.messages) > length:
            message = self.messages.pop()
            self.sources.pop()
            self._touch(message)
            for each in message.rounds:
                each.messages.pop()
            if self.rounds and message in self.rounds[-1].followers[-1:]:
                self.rounds[-1].followers.pop()
            if self.rounds and not self.rounds[-1].messages:
                self.rounds.pop()
            del self.by_uuid[message.uuid]
            for call in message.facts.calls if message.facts.side == "assistant" else ():
                if earlier := self._shadowed.get(call.id):
                    self.by_call[call.id] = earlier.pop()
                else:
                    del self.by_call[call.id]
            if message.facts.tools:
                self.declaring.pop()
            self.tokens -= message.facts.tokens + message.facts.thinking_tokens
            self.thinking_tokens -= message.facts.all_thinking

    def regroup(self, start: int) -> None:
        """Group the messages from `start` on afresh, now that their response is known."""
        messages = self.messages[start:]
        self.truncate(start)
        for message in messages:
            self.append(message)

    def _touch(self, message: Message) -> None:
        first = message.index
        for each in message.rounds:
            first = min(first, each.start)
        while self._changes and self._changes[-1][1] >= first:
            self._changes.pop()
        self.revision += 1
        self._changes.append((self.revision, first))

    def changed_since(self, revision: int) -> int:
        """Return the first position that differs from that revision: the end of the branch if none does."""
        later = bisect_right(self._changes, (revision + 1, -1))
        return self._changes[later][1] if later < len(self._changes) else len(self.messages)

    def rewrite(self, message: Message, source: Payload, facts: Facts) -> None:
        """Give a message another form, with the same calls and results."""
        message.source = self.sources[message.index] = source
        message.facts = facts
        self._touch(message)

    def open_turn(self) -> int:
        """Return where the tool loop under way began: the end of the branch if none is."""
        start = len(self.messages)
        for each in reversed(self.rounds):
            # Typed text beside or right after results does not close the loop: they are one turn to the provider.
            if not each.calls:
                break
            start = each.start
        return start

    def read_until(self) -> int:
        """Return where the last reply of the model's stands. aider answers a report itself, with one word."""
        messages = self.messages
        for each in reversed(self.rounds):
            if not (each.start and messages[each.start - 1].facts.plain_output == "report" and each.tokens <= 1):
                return each.start
        return 0

    def in_progress(self) -> Round | None:
        """Return the last round, unless the user has spoken since."""
        if not self.rounds:
            return None
        last = self.rounds[-1]
        return (
            None if any(message.facts.typed and not message.rounds for message in self.messages[last.start :]) else last
        )
