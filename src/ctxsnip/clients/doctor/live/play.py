"""The requests of the live check, in order. Each adds one thing, so that a refusal can be laid at its door."""

from ctxsnip.clients.doctor.live import report, story
from ctxsnip.clients.doctor.live.report import Belief, Report, Verdict
from ctxsnip.clients.doctor.live.stage import Prepared, Stage
from ctxsnip.clients.doctor.live.story import Story
from ctxsnip.conversation.cued import Cue
from ctxsnip.core.codec import Json, as_value, dumps
from ctxsnip.core.facts import Call, Part, Reply, Usage

# The requests in which the model may look for the fact, and then answer.
_MOST_LEGS = 3
# As for a bet on the cache: providers round, so half of what was predicted is a hit.
_HIT = 0.5
_BILLED = 0.9


class Play:
    def __init__(self, stage: Stage, tale: Story, found: Report) -> None:
        self._stage, self._story, self._report, self._dialect = stage, tale, found, stage.form.dialect
        self._usages: list[Usage] = []
        # The latest request that was accepted, and what the model said to it.
        self._last: Prepared
        self._said: list[Part] = []

    def run(self) -> None:
        """Raises Stopped and Ruined."""
        first = self._turn(self._story.opening, "tags")
        opening = len(self._stage.messages)
        self._stage.messages += self._story.work()
        self._turn(story.SUM, "tags")
        tags = dumps(self._last.request.sent.messages).count(b"[id:")
        self._held("tags", f"A request with {tags} tags was answered.")
        self._nudge()
        cut, usage = self._cut(opening)
        self._recall(cut)
        self._cache(cut, usage, first)
        self._hour()
        if self._report["breakpoints"].state == "not tried":
            self._skip("breakpoints", self._why_no_breakpoints())

    # The steps

    def _nudge(self) -> None:
        self._turn(story.NUDGED, "nudge", "nudge", answering=True)
        called, stage = self._called("snip"), self._stage
        # The next request makes the cut that the model has asked for.
        self._type(story.QUESTION)
        stage.prepare()
        standing = stage.conversation().standing()
        if not any(each.snip_metadata.nudges for each in standing.edits.values()):
            self._skip("nudge", "The model left no old round for one to name.")
            return
        self._held("nudge", "A request that ended in one was answered.")
        freed = sum(each.snip_metadata.tokens_freed for each in standing.in_force)
        evidence = "It named no round that could go." if called else "It carried on."
        evidence = f"That freed about {freed:,} tokens." if standing.in_force else evidence
        self._report.deeds["snipped"] = bool(standing.in_force), evidence

    def _cut(self, opening: int) -> tuple[Prepared, Usage | None]:
        """The model's own snip is the cut, if that takes the fact. `opening` messages lie before the logs."""
        stage = self._stage
        if self._story.fact.encode() in stage.prepare().data:
            stage.conversation().tidy()
        made, first = self._thinking_in(stage.messages[opening:]), len(stage.form.history(stage.messages[:opening]))
        usage = self._ask("cut", answering=True)
        cuts = [each.snip_metadata for each in stage.conversation().standing().in_force]
        removed, freed = sum(len(each.removed_uuids) for each in cuts), sum(each.tokens_freed for each in cuts)
        self._held("cut", f"{removed} messages went, about {freed:,} tokens, and the request was answered.")
        if made:
            later = (each for each, at, _ in self._last.request.sent.origins() if at is not None and at >= first)
            kept = self._thinking_in([as_value(each) for each in later])
            self._held("thinking", f"Of {made} later replies with thinking, {kept} kept it, and that was accepted.")
        else:
            self._skip("thinking", "The model sent no thinking that the cut could touch.")
        return self._last, usage

    def _recall(self, cut: Prepared) -> None:
        fact, recalls = self._story.fact, self._called("recall")
        for _ in range(_MOST_LEGS - 1):
            if any(part.kind == "call" for part in self._said):
                self._ask("cut", answering=True)
                recalls += self._called("recall")
        if fact.encode() in cut.data:  # the model had quoted it
            return
        found = fact.encode() in self._last.data
        evidence = "It got the removed log back." if found else "It did not find the fact." if recalls else ""
        self._report.deeds["recalled"] = found, evidence or "It did not call recall."
        right = any(fact in part.text.replace(",", "") for part in self._said if part.kind == "text")
        self._report.deeds["answered"] = right, f"Its answer {'has' if right else 'lacks'} the number that was cut."

    def _cache(self, cut: Prepared, usage: Usage | None, first: Usage | None) -> None:
        """What lies before the cut is the `first` request, so its report gives the size."""
        stage, sent = self._stage, cut.request.sent
        if not stage.options.auto:
            return self._skip("cache", f"With {report.NO_AUTO}, no cut counts on it.")
        if not (usage and first and any(each.read + each.written for each in self._usages)):
            return self._skip("cache", "The provider reports no use of a cache.")
        if not sent.forecast.read:
            return self._skip("cache", f"No cut counts on it with this model. {usage.read:,} tokens were read.")
        if any(each.written for each in self._usages) and not (first.written + first.read + usage.read):
            return self._skip("cache", f"The {first.prompt:,} tokens before the cut are too few for it to cache.")
        estimate = stage.conversation().standing().responses[0].estimate
        predicted = round((sent.head.tokens + sent.forecast.read) * first.prompt / estimate)
        reads = [usage.read]
        # One miss may be chance, as when a request reaches another of the provider's machines.
        if usage.read < _HIT * predicted and stage.conversation().tidy():
            reads += [again.read] if (again := self._turn(story.AGAIN, "cut")) else []
        evidence = f"{predicted:,} tokens were predicted, and {' and then '.join(f'{each:,}' for each in reads)} read."
        if reads[-1] >= _HIT * predicted:
            return self._held("cache", evidence)
        return self._report.note("cache", Verdict("broken", evidence, report.NO_AUTO))

    def _hour(self) -> None:
        stage = self._stage
        self._type(story.AGAIN)
        if stage.prepare("hour").request.sent.breakpoints.tail != "1h":
            why = self._why_no_breakpoints()
            if stage.form.lifetime == "1h":
                why = "The client asks for the one-hour cache itself."
            elif not stage.options.hour_cache:
                why = f"With {report.NO_HOUR}, it is never asked for."
            self._skip("hour", why)
            return self._skip("hour_price", why)
        usage = self._ask("hour", "hour")
        if self._last.request.sent.breakpoints.tail != "1h":
            return self._skip("hour_price", "It was not accepted.")
        self._held("hour", "A request that asked for it was answered.")
        if not (usage and usage.written) or usage.written_hour is None:
            return self._skip("hour_price", "The provider does not report for how long it writes.")
        evidence = f"Of {usage.written:,} tokens written, {usage.written_hour:,} were reported as for one hour."
        if usage.written_hour >= _BILLED * usage.written:
            return self._held("hour_price", evidence)
        return self._report.note("hour_price", Verdict("broken", evidence, report.NO_HOUR))

    def _why_no_breakpoints(self) -> str:
        if not self._stage.options.auto:
            return f"With {report.NO_AUTO}, ctxsnip leaves the cache alone."
        return "ctxsnip sets no breakpoints for this client and model."

    # One request

    def _turn(self, text: str, belief: Belief, cue: Cue = "", *, answering: bool = False) -> Usage | None:
        self._type(text)
        return self._ask(belief, cue, answering=answering)

    def _type(self, text: str) -> None:
        """A turn that the model has left open is ended for it."""
        messages = self._stage.messages
        if messages and self._dialect.describe(messages[-1]).side == "user":
            messages.append(self._story.said("Done."))
        messages.append(self._story.typed(text))

    def _ask(self, belief: Belief, cue: Cue = "", *, answering: bool = False) -> Usage | None:
        """Send the history, and add the reply and its results. Our tools work only when `answering`."""
        self._last, reply = self._stage.ask(belief, cue)
        request, messages = self._last.request, self._fit_to_send_back(reply.messages)
        request.finish(Reply(messages, reply.usage))
        self._said = [part for each in messages for part in self._dialect.any_parts(each)]
        self._usages += [reply.usage] if reply.usage else []
        if request.sent.patched:
            self._held("breakpoints", "A request with one that the client had not set was answered.")

        def result(call: Part) -> list[Part]:
            if call.name not in request.sent.tools:
                return [Part("text", story.GONE)]
            return (
                request.answer(call.name, call.arguments, call.call_id).parts if answering else [Part("text", "Later.")]
            )

        answers = [(Call(part.call_id, part.name), result(part)) for part in self._said if part.kind == "call"]
        self._stage.messages += [*messages, *(self._dialect.results(answers) if answers else ())]
        return reply.usage

    def _fit_to_send_back(self, messages: list[Json]) -> list[Json]:
        """A reply that was cut short is replaced, and empty fields go, since a strict server would refuse either."""
        self._story.manner = messages[-1] if messages else self._story.manner
        parts = [part for each in messages for part in self._dialect.any_parts(each)]
        calls = [part for part in parts if part.kind == "call"]
        has_words = any(part.kind == "text" and part.text.strip() for part in parts)
        if not (all(call.arguments is not None for call in calls) if calls else has_words):
            return [self._story.said("Done.")]
        if self._dialect.name != "chat":
            return messages
        return [{key: it for key, it in each.items() if it not in (None, []) or key == "content"} for each in messages]

    def _called(self, tool: str) -> int:
        return sum(part.kind == "call" and part.name == tool for part in self._said)

    def _thinking_in(self, messages: list[Json]) -> int:
        dialect = self._dialect
        return sum(
            bool(dialect.describe(each).all_thinking) or any(part.kind == "thinking" for part in dialect.parts(each))
            for each in messages
        )

    def _held(self, belief: Belief, evidence: str) -> None:
        self._report.note(belief, Verdict("held", evidence))

    def _skip(self, belief: Belief, why: str) -> None:
        self._report.note(belief, Verdict("not applicable", why))
