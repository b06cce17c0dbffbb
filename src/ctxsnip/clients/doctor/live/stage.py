"""Puts each request through the engine to the provider, and finds what is to blame when one is refused.

The engine's own retries are never used: they would mend the request, and so hide the belief that broke. A refused
request is sent once more as it is, and then under each setting that changes it. The first that is accepted is the one
that the user is told to set.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ctxsnip.clients.doctor.live import report
from ctxsnip.clients.doctor.live.bodies import Form
from ctxsnip.clients.doctor.live.line import Line, Stopped
from ctxsnip.clients.doctor.live.report import Belief, Report, Setting, Verdict
from ctxsnip.conversation.conversation import Conversation, Setup
from ctxsnip.conversation.cued import Cue, Cued
from ctxsnip.conversation.request import Request
from ctxsnip.core.codec import Json, dumps
from ctxsnip.core.facts import Reply
from ctxsnip.core.options import Options
from ctxsnip.dialects.refusals import hint_in
from ctxsnip.store.memory import MemoryStore
from ctxsnip.wire.errors import Failure

# The least that is given up comes first.
_SETTINGS: list[tuple[Setting, Belief]] = [
    (report.NO_HOUR, "hour"),
    (report.DROP_THINKING, "thinking"),
    (report.KEEP_THINKING, "thinking"),
    (report.NO_AUTO, "breakpoints"),
]
_OF_THINKING = re.compile(r"thinking|reasoning|signature|encrypted", re.IGNORECASE)
_OF_SETTINGS = re.compile(r"thinking|adaptive|encrypted|include|store", re.IGNORECASE)


class Prepared(NamedTuple):
    request: Request
    data: bytes


class Ruined(Exception):
    """Only a request with no change of ours is accepted, so there is nothing more to try."""


class Stage:
    def __init__(self, line: Line, forms: list[Form], options: Options, found: Report) -> None:
        self.options, (self.form, *self._other_forms) = options, forms
        self._line, self._report, self._store = line, found, MemoryStore()
        # The history as the client holds it.
        self.messages: list[Json] = []

    def conversation(self, options: Options | None = None, cue: Cue = "") -> Conversation:
        setup = Setup(options=options or self.options, policy=Cued(cue=cue))
        return Conversation.open(self._store, "doctor", self.form.dialect, setup)

    def prepare(self, cue: Cue = "", options: Options | None = None) -> Prepared:
        form = self.form
        head = {name: value for name, value in form.fields.items() if name in form.dialect.head_fields}
        request = self.conversation(options, cue).begin(head, form.history(self.messages))
        if request is None:
            raise Stopped("ctxsnip could not read the provider's replies, and would leave such requests as they are.")
        return Prepared(
            request, dumps(form.fields | request.fields | {form.dialect.history_field: request.sent.messages})
        )

    def ask(self, belief: Belief, cue: Cue = "") -> tuple[Prepared, Reply]:
        """Return the request that was accepted. `belief` is about what this one is the first to hold."""
        prepared = self.prepare(cue)
        outcome = self._line.send(prepared.data)
        while isinstance(outcome, Failure) and self._other_forms and _is_about_settings(outcome):
            self.form, *self._other_forms = self._other_forms
            outcome = self._line.send((prepared := self.prepare(cue)).data)
        self._other_forms = []
        if isinstance(outcome, Failure):
            self._stop_unless_ours(outcome)
            outcome = self._line.send(prepared.data)
        if isinstance(outcome, Failure):
            self._stop_unless_ours(outcome)
            return self._avoiding(outcome, prepared.data, belief, cue)
        return prepared, outcome

    def _avoiding(self, refusal: Failure, data: bytes, belief: Belief, cue: Cue) -> tuple[Prepared, Reply]:
        refused, of_thinking = {data}, _OF_THINKING.search(self._line.quote(refusal))

        def accepts(data: bytes) -> Reply | None:
            if data in refused:
                return None
            if isinstance(outcome := self._line.send(data), Reply):
                return outcome
            self._stop_unless_ours(outcome)
            refused.add(data)
            return None

        def broke(belief: Belief, setting: Setting, how: str) -> None:
            evidence = f"Refused twice ({refusal.status}), and accepted {how}."
            self._report.note(belief, Verdict("broken", evidence, setting, self._line.quote(refusal)))

        for setting, blamed in _SETTINGS:
            options = self.options.but({setting.name: setting.value})
            if reply := accepts((prepared := self.prepare(cue, options)).data):
                broke(blamed, setting, f"with {setting}")
                self.options = options
                return prepared, reply
        # Until there is a cut, each reply goes back after the very messages that it followed.
        has_cut = bool(self.conversation().standing().in_force)
        if (has_cut or not of_thinking) and any(map(accepts, self._untouched())):
            broke("thinking" if of_thinking else belief, report.SHADOW, "with no change of ours")
            raise Ruined
        reason = f"The provider refuses the made-up conversation ({refusal.status}), and not for a change of ours."
        raise Stopped(reason, self._line.quote(refusal))

    def _untouched(self) -> Iterator[bytes]:
        """Yield the client's own request, and then that less its thinking, which may be bound to our tags."""
        form, dialect = self.form, self.form.dialect
        bare = [dialect.without_thinking(each) if dialect.describe(each).thinking else each for each in self.messages]
        for messages in (self.messages, bare, [each for each in bare if not dialect.describe(each).silent]):
            yield dumps(form.fields | {dialect.history_field: form.history(messages)})

    def _stop_unless_ours(self, failure: Failure) -> None:
        status, hint = failure.status, hint_in(*failure)
        if hint in ("tokens", "bytes"):
            reason = "The made-up conversation does not fit the model's window."
        elif hint == "content":
            reason = f"The provider objects to the made-up text ({status})."
        elif hint:
            return
        elif status == 429 or status >= 500:
            reason = f"The provider is failing or limiting requests ({status}). Try again later."
        else:
            what = "the key" if status == 401 else "the request"
            reason = f"The provider refuses {what} ({status}). {report.SEE_WHY}"
        raise Stopped(reason, self._line.quote(failure))


def _is_about_settings(failure: Failure) -> bool:
    return failure.status in (400, 422) and bool(_OF_SETTINGS.search(failure.text))
