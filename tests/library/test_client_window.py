"""What a conversation itself shows of its client's window."""

import pytest

from ctxsnip import Session
from tests.fakes import Anthropic
from tests.harness import noise


@pytest.mark.parametrize(("compacts", "window"), [(False, 1_000_000), (True, 400_000)])
def test_a_client_that_goes_on_past_its_default_window_has_a_larger_one(compacts, window):
    fake, messages = Anthropic(chars_per_token=1.7), []

    def say(text):
        session = Session("talk", client="claude")
        messages.append({"role": "user", "content": text})
        reply = fake.respond(session.prepare(model="claude-opus-5-6", max_tokens=1000, messages=messages))
        session.observe(reply)
        messages.append({"role": "assistant", "content": reply["content"]})
        return [line["window"] for line in session.log() if "tally" in line][-1]

    assert say(noise("pasted", 900_000)) == 400_000 < fake.last.usage.prompt
    if compacts:
        messages.clear()
    say("This session is being continued from a previous conversation." if compacts else "Go on.")

    assert say("And on.") == window
