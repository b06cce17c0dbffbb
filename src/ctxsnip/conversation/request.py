"""A request on its way to the provider: what to send, and what to do with each thing that can come back.

What it says to send never changes, so it is safe to keep, and any number may be under way in one conversation.
No failure of ours leaves its methods.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.conversation import calls, hidden, retries, sending
from ctxsnip.conversation.failures import failed_call, or_lost_track
from ctxsnip.conversation.retries import Attempt
from ctxsnip.conversation.state import State
from ctxsnip.core.codec import as_value, dumps
from ctxsnip.core.entries import Boundary, OwnCall, Response
from ctxsnip.core.facts import Answer, Call, Part, Reply
from ctxsnip.core.tools import as_object, own_tool
from ctxsnip.engine.outgoing import Outgoing as Outgoing
from ctxsnip.engine.situation import inherited_view

# A model that only ever calls our tools, say under a forced tool choice, must not run up a bill unseen.
_MOST_LEGS = 12


class Refusal(NamedTuple):
    status: int
    text: str
    # The front door's own form of it, such as an exception or a response.
    error: Any = None


class Hiding(Struct, frozen=True):
    """The client knows nothing of our tools, so their calls are answered here and kept from it."""

    # What the client's reply is known by, and where on the branch it starts.
    place: str
    start: int
    # The client gets only the last leg's words.
    last_only: bool
    legs: int = 1


class Request:
    def __init__(
        self, state: State, attempt: Attempt, hiding: Hiding | None = None, refusal: Refusal | None = None
    ) -> None:
        self._state, self._attempt, self._refusal = state, attempt, refusal
        self._asked = asked = attempt.asked
        self._hiding = hiding = hiding if asked.declared.added else None
        self.sent = sent = attempt.sent
        # The fields that differ from those that were given, and whether anything at all does.
        self.fields = asked.declared.added | sent.fields
        self.changed = attempt.changed
        # The provider's accepting it teaches us something, so `saw` should be told at once.
        self.is_trial = bool(attempt.trial) and not sent.aside
        # An aside's reply is of no interest, unless it may be what the conversation is known by from now on.
        self.wants_reply = not sent.aside or (state.history.is_shared and state.dialect.compacts_apart)
        self.hides_calls = hiding is not None and not sent.aside
        # The messages that were given, as the conversation holds them. Giving these back makes comparing quick.
        self.history = asked.messages
        # Once the response is logged: its entry, whether it is the first under a new cut, and whether it hides any.
        self.response: Response | None = None
        self.follows_cut = False
        self.has_hidden = bool(hiding and hiding.legs > 1)
        self._accepted = self._finished = False
        self._life = state.life
        self._calls: dict[str, OwnCall] = {}

    def refused(self, status: int, text: str, error: Any = None) -> "Request | Refusal":
        """Return the request to try next, or the refusal to give back.

        Of several with one status that is the first, whose request was the most like the client's own.
        """
        state, first = self._state, self._refusal
        refusal = first if first and first.status == status else Refusal(status, text, error)
        attempt = or_lost_track(lambda: retries.next_attempt(state, self._attempt, status, text), state.warn)
        return Request(state, attempt, self._hiding, refusal) if attempt else refusal

    def saw(self, parts: Iterable[Part] = ()) -> None:
        """The provider has accepted the request. Store the calls to our tools among these, before the client hears."""

        def work() -> None:
            with self._state:
                self._saw(parts)

        or_lost_track(work, self._state.warn)

    def _saw(self, parts: Iterable[Part]) -> None:
        sent = self.sent
        if self._is_forgotten():
            return
        if self.is_trial and not self._accepted:
            self._accepted = True
            sending.learn(self._state, self._attempt.trial)
        for part in parts:
            if part.kind == "call" and part.name in sent.tools and part.call_id not in self._calls and not sent.aside:
                arguments = as_object(part.text) if part.arguments is None else part.arguments
                call = calls.store(
                    self._state, sent.tools[part.name], arguments, part.call_id, sent.entry.parent_uuid, sent.entry.view
                )
                self._calls[part.call_id] = call

    def _is_forgotten(self) -> bool:
        return sending.is_forgotten(self._state, self.sent)

    def _log_again(self, reply: Reply) -> None:
        """Let a reply into a new log where the conversation cannot go on without it.

        A hidden call needs its answer, or the client gets no reply. A headless session whose log somebody else has
        deleted goes on with what it holds, and will be given this reply's results.
        """
        state, entry = self._state, self.sent.entry
        parts = (part for message in reply.messages for part in state.dialect.any_parts(message))
        ours = [part.call_id for part in parts if part.kind == "call" and part.name in self.sent.tools]
        state.forgotten_calls.update(ours)
        hides = self._hiding and ours
        goes_on = state.setup.headless and state.life is self._life
        if (hides or goes_on) and (again := sending.start(state, self._asked)):
            # Its thinking is still bound to what was really sent.
            bound = replace(again.entry, binding=entry.binding, previous_thinking=entry.previous_thinking)
            self.sent, self._calls = replace(again, entry=bound), {}

    def answer(self, name: str, arguments: Any, call_id: str) -> Answer:
        """Run a call to one of our tools."""
        state, tool = self._state, own_tool(name) or name
        try:
            with state as history:
                # After its end, a known id that it did not hold is that of an earlier response.
                if not (self._finished and (call_id in history.tree.calls or call_id in state.forgotten_calls)):
                    self._saw([Part("call", "", name, call_id, as_object(arguments))])
                return calls.answer(state, self._calls.get(call_id) or calls.latest(state, tool, arguments, call_id))
        except Exception as error:
            return failed_call(tool, error, state.warn)

    def finish(self, reply: Reply) -> "Request | None":
        """Log the response. Where it only calls tools that we hide, return the request that goes on with it."""
        return or_lost_track(
            lambda: self._finish_aside(reply) if self.sent.aside else self._finish(reply), self._state.warn
        )

    def _finish_aside(self, reply: Reply) -> None:
        """With no name, the provider's own compaction is all that ties the next request to this history."""
        state, messages = self._state, self._asked.messages
        with state as history:
            summaries = [as_value(message) for message, facts in history.describe(reply.messages) if facts.summary]
            if summaries and messages and history.is_shared and history.tree.header:
                sending.take(state, *history.what_is_new(messages), history.tree.head)
                entry = replace(
                    self.sent.entry,
                    parent_uuid=history.branch.tip,
                    view=inherited_view(history.tree, history.branch).id,
                )
                sending.log_response(state, replace(self.sent, entry=entry), Reply(summaries, reply.usage))

    def _finish(self, reply: Reply) -> "Request | None":
        state = self._state
        with state as history:
            finished, self._finished = self._finished, True
            if not finished and self._is_forgotten():
                self._log_again(reply)
            if finished or self._is_forgotten():
                return None
            sent = self.sent
            self._saw(())
            before = history.tree.responses[-1].view if history.tree.responses else None
            self.response = response = sending.log_response(state, sent, reply)
            if before != sent.entry.view:
                edits = history.tree.chain(sent.entry.view, since=before)
                self.follows_cut = any(
                    isinstance(each, Boundary) and each.parent_uuid == sent.entry.parent_uuid for each in edits
                )
            said = [history.branch.by_uuid[uuid] for uuid in response.message_uuids]
            if any(call.name in sent.tools for message in said for call in message.facts.calls) or self.has_hidden:
                parts = [part for message in said for part in state.dialect.any_parts(as_value(message.source))]
                self._saw(parts)
                if self._hiding:
                    # A call that the provider answers itself is no business of the client's.
                    ids = {call.id for message in said for call in message.facts.calls if call.answered != "server"}
                    made = [part for part in parts if part.kind == "call" and part.call_id in ids]
                    return self._answer_hidden(self._hiding, reply, made)
            state.free()
            return None

    def _answer_hidden(self, hiding: Hiding, reply: Reply, made: list[Part]) -> "Request | None":
        state, asked, tools = self._state, list(self._asked.messages or ()), self.sent.tools
        self.has_hidden, end = True, state.history.branch.tip
        ours = [part for part in made if part.name in tools]
        answers = [
            (Call(part.call_id, part.name), self.answer(part.name, part.arguments, part.call_id).parts) for part in ours
        ]
        results = state.dialect.results(answers) if answers else []
        if ours and len(ours) == len(made) and hiding.legs < _MOST_LEGS:
            following = replace(self._asked, messages=[*asked, *map(dumps, (*reply.messages, *results))])
            sent = sending.start(state, following)
            return (
                Request(state, Attempt.first(following, sent), replace(hiding, legs=hiding.legs + 1)) if sent else None
            )
        state.history.go_to(end)
        shown = len(asked) if hiding.last_only else hiding.start
        hidden.hide(state.history, hiding.place, hiding.start, shown, results, tools, state.setup.clock())
        return None
