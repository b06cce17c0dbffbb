"""The client that the recordings are played by: when it compacts, and what it keeps. It shares no rule with ctxsnip."""

from ctxsnip.transcripts.model import SavedMessage, Stretch, Transcript
from tests.fakes import text_of

SUMMARY_CHARS = 12_000
# Codex compacts at the first share of its window. The Chat client does at the second, as deepagents does.
_CODEX_SHARE, _CHAT_SHARE = 0.9, 0.85
_CODEX_WINDOW, _CHAT_WINDOW = 272_000, 200_000
_WINDOWS = {"gpt-5.3-codex-spark": 128_000, "gpt-4o": 128_000, "gemini-3-pro-preview": 1_000_000}
# Codex keeps the latest prompts up to this length.
_PROMPT_CHARS = 70_000
_SUMMARY = "Another language model started to solve this problem"
_CONTEXT = ("# AGENTS.md instructions", "<environment_context>")


def compacts_at(model: str, is_codex: bool, window: int = 0) -> float:
    usual, share = (_CODEX_WINDOW, _CODEX_SHARE) if is_codex else (_CHAT_WINDOW, _CHAT_SHARE)
    return share * (window or _WINDOWS.get(model, usual))


def uncompacted(transcript: Transcript) -> Stretch:
    """Return the recording as one history, without its own compactions and what they repeated."""
    messages: list[SavedMessage] = []
    for stretch in transcript.stretches:
        start = next((at for at, each in enumerate(stretch.messages) if each.response), len(stretch.messages))
        opening = stretch.messages[:start]
        if messages:
            said = {_words(each.payload) for each in messages if _is_prompt(each.payload)}
            opening = [each for each in opening if _is_prompt(each.payload) and _words(each.payload) not in said]
        messages += opening + stretch.messages[start:]
    return Stretch(messages)


def compacted(opening: list[dict], past: list[dict], new: list[dict], is_codex: bool) -> list[dict]:
    """Return the history after a compaction. No model writes its summary: the latest things said stand in for it.

    It holds what is about to be sent too, so that results which no model has seen yet do not count as misses.
    """
    kept = [each for each in opening if each.get("role") in ("system", "developer", "user") and not _is_prompt(each)]
    prompts, room = [], _PROMPT_CHARS if is_codex else 0
    for each in filter(_is_prompt, reversed(past)):
        if (room := room - len(_words(each))) > 0:
            prompts.insert(0, each)
    said = "\n".join(_words(each)[:1500] for each in past if each.get("role") == "assistant" or _is_prompt(each))
    results = text_of([each for each in new if each.get("role") in (None, "tool")])
    text = f"{_SUMMARY}.\n{said[-SUMMARY_CHARS:]}\n{results}"
    summary = {"role": "user", "content": [{"type": "input_text", "text": text}] if is_codex else text}
    return [*kept, *prompts, summary, *(each for each in new if each.get("role") not in (None, "tool"))]


def _words(message: dict) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _is_prompt(message: dict) -> bool:
    return message.get("role") == "user" and not _words(message).startswith((_SUMMARY, *_CONTEXT))
