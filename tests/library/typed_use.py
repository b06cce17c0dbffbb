"""Not run: test_api.py has mypy check it. With --strict, an `ignore` that is not needed is an error too."""

from pathlib import Path
from typing import assert_type

import anthropic
import openai
from anthropic.types import Message
from openai.types.chat import ChatCompletion

import ctxsnip
from ctxsnip import (
    Answer,
    Boundary,
    Json,
    Opened,
    Options,
    Record,
    Resumed,
    Session,
    Snipped,
    Undone,
    Written,
)

# isort: split
from ctxsnip import Sesion as Sesion  # type: ignore[attr-defined]


def create(**request: object) -> Message:
    raise NotImplementedError


session = Session("name", store=Path("logs"), dialect="chat", options=Options(auto=False), window=1000)
assert_type(session.send(create, {"model": "m"}), Message)
assert_type(session.send(anthropic.Anthropic().messages.create, model="m"), Message)
assert_type(session.send(openai.OpenAI().chat.completions.create, model="m"), ChatCompletion)
assert_type(session.prepare(model="m"), Json)
assert_type(session.recover("too long"), Json | None)
assert_type(session.answer("recall", {}, "id"), Answer)
assert_type(session.records(), list[Record])
assert_type(session.resumed, Resumed)
assert_type(session.snip("a", "b"), Snipped)
assert_type(session.snip("a", "b").boundary, Boundary | None)
assert_type(session.undo(), Undone)
assert_type(Session.resume("name", headless=True, auto=False), Session)
assert_type(ctxsnip.open_transcript("file"), Opened)
assert_type(ctxsnip.export_conversation(session), Written)


async def run() -> None:
    assert_type(await session.asend(anthropic.AsyncAnthropic().messages.create, model="m"), Message)


Session(on_cut=lambda cut: cut.tokens_freed + 1, redact=str.lower, policy=lambda prompt: prompt.rounds[:-3])
Session(on_cut=lambda cut: cut.tokens)  # type: ignore[attr-defined]
Session(dialect="openai")  # type: ignore[arg-type]
Session(windw=1000)  # type: ignore[call-arg]
Session.resume("name", headless="yes")  # type: ignore[arg-type]
