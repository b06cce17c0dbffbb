"""For `doctor --live`: a model that plays its part, and providers that each break one belief."""

import json
import re

from tests.fakes import Anthropic, Chat, Rejected, Responses, Usage, call, think
from tests.fakes.errors import THINKING_MISSING
from tests.fakes.reading import strings


def willing(request):
    """It thinks each time, snips what a nudge names, and recalls what it lacks."""
    last = "\n".join(strings(request.messages[-1:]))
    if "The largest old steps" in last:
        return [think(), call("snip", message_ids=re.findall(r"^(\w+) read", last, re.MULTILINE))]
    if seal := re.search(r"Tromso, seal (\d+)", last):
        return [think(), f"It was {seal[1]}."]
    return [think(), call("recall", query="Tromso") if "seal number" in last else "Ok."]


def idle(_):
    return [think(), "I do not know."]


def refusing(pattern, words="Provider returned error", status=400):
    """For `objects=`: a server that refuses each body which has this in it."""
    return lambda request: Rejected(words, status) if re.search(pattern, json.dumps(request.body)) else None


def with_one_breakpoint(request):
    """A gateway that adds three breakpoints of its own leaves one for the client."""
    if (found := json.dumps(request.body).count('"cache_control"') + 3) > 4:
        return Rejected(f"A maximum of 4 blocks with cache_control may be provided. Found {found}.")
    return None


class WantsThinkingBack(Anthropic):
    """As DeepSeek's Messages API: a reply of its own must come back with its thinking."""

    def __init__(self, script):
        super().__init__(script, binds=False, objects=self._lost)

    def _lost(self, request):
        said = [each.reply["content"] for each in self.turns]
        less = [[block for block in each if block["type"] != "thinking"] for each in said]
        sent = [each["content"] for each in request.messages]
        lost = any(bare in sent and bare != whole for bare, whole in zip(less, said, strict=True))
        return Rejected(THINKING_MISSING) if lost else None


class BindsEveryModel(Anthropic):
    """A gateway that serves a newer model under an old name."""

    def _start(self, head):
        state = super()._start(head)
        state.binds = True
        return state


class BindsReasoning(Responses):
    """Encrypted reasoning holds only after the very items that it followed."""

    def __init__(self, script):
        super().__init__(script, objects=self._moved)

    def _moved(self, request):
        for turn in self.turns:
            made = turn.reply["output"][0]
            if made in request.messages and request.messages.index(made) != len(turn.messages):
                return Rejected("The encrypted content could not be verified.", code="invalid_encrypted_content")
        return None


class DropsTheHour(Anthropic):
    """As gateways that take `ttl` and write for five minutes all the same."""

    def _use_cache(self, request, state):
        return self._cache.at_marks(state.end, [(end, "5m") for end, _ in state.marks])


def forgetting_at_a_cut(kind, misses=100):
    """Its cache serves only a request that goes on from the last, as with a model that keeps one running state."""

    class Forgetful(kind):
        left = misses

        def _use_cache(self, request, state):
            usage, before = super()._use_cache(request, state), self.turns[-1:]
            if (
                before
                and self.left
                and (usage.prompt < before[0].usage.prompt or usage.read < before[0].usage.prompt - 128)
            ):
                self.left -= 1
                return Usage(usage.prompt, 0, ((state.marks[-1][1], usage.prompt),) if kind is Anthropic else ())
            return usage

    return Forgetful


class Silent(Chat):
    """It reports no usage."""

    def _reply(self, request, state):
        return super()._reply(request, state) | {"usage": None}
