"""Reading the items of an OpenAI Responses history.

Each item is one message to the core. A run of the model's items is one round, so reasoning stays with its successor.
"""

from typing import Any

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import FRAME_TOKENS, IMAGE_TOKENS, Call, Facts, Part, Result, Side, estimate_tokens
from ctxsnip.core.ids import digest
from ctxsnip.dialects import authors, openai
from ctxsnip.dialects.breakpoints import blocks
from ctxsnip.dialects.shares import Shares

# The outputs that hold text or content parts, and so can take a tag or a placeholder.
PLAIN_OUTPUTS = (
    "function_call_output",
    "custom_tool_call_output",
    "apply_patch_call_output",
    "local_shell_call_output",
)
# Codex labels each content part here, in order.
LABELS = "internal_chat_message_metadata_passthrough"

_CLIENT_CALLS = (
    "function_call",
    "custom_tool_call",
    "apply_patch_call",
    "local_shell_call",
    "shell_call",
    "computer_call",
)
# Clients add, drop and renew these, and a reasoning blob is encrypted anew for each event that holds it.
_INCIDENTAL = ("id", "status", "encrypted_content", LABELS)
# Ciphertext in base64, against the tokens that it stands for.
_SEALED_CHARS_PER_TOKEN = 6


def kind_of(item: Json) -> str:
    kind: str = item.get("type") or ("message" if "role" in item else "item_reference")
    return kind


def describe(item: Json) -> Facts:
    kind = kind_of(item)
    if kind == "message":
        return _message(item)
    if kind == "reasoning":
        said = _reasoning_text(item)
        return Facts("assistant", digest([kind, said]), max(estimate_tokens(said), _sealed_tokens(item)), silent=True)
    if _is_call(item, kind):
        return _call(item, kind)
    if kind.endswith("_output") and (call_id := _answered(item)):
        return _output(item, kind, call_id)
    if kind.endswith("_call"):  # the provider ran it, and the item holds the outcome
        fixed = "it answers an approval" if item.get("approval_request_id") else ""
        return Facts("assistant", _digest(item), _tokens(item), fixed=fixed)
    return _other(item, kind)


def _message(item: Json) -> Facts:
    role, content = item["role"], item["content"]
    identity, tokens = digest([role, openai.essence(content)]), openai.tokens_of(content)
    if role == "assistant":
        return Facts(role, identity, tokens)
    if role != "user":
        return Facts("system", identity, tokens, fixed=f"it is a {role} message")
    return openai.user_facts(shares_of(item), identity, tokens)


def shares_of(item: Json) -> Shares:
    """Where Codex has labelled a user message's parts, the labels tell which are a person's."""
    content = blocks(item["content"])
    found = authors.of_parts(content, context=True)
    labels = (item.get(LABELS) or {}).get("content_item_kinds") or ()
    for at, label in enumerate(labels if len(labels) == len(content) else ()):
        if label.startswith("user."):
            found[at] = "person"
        elif label != "unknown" and found[at] == "person":
            found[at] = "client"
    return Shares(content, found)


def _is_call(item: Json, kind: str) -> bool:
    """Whether another item answers it."""
    return kind in _CLIENT_CALLS or ((kind == "program" or kind.endswith("_call")) and bool(item.get("call_id")))


def _call(item: Json, kind: str) -> Facts:
    part = call_part(item)
    # Any other kind is the provider's to answer.
    late = item.get("async") or not (kind in _CLIENT_CALLS or item.get("execution") == "client")
    asks = authors.asks_a_person(part.name)
    return Facts(
        "assistant",
        digest([part.call_id, part.name, part.text if part.arguments is None else part.arguments]),
        FRAME_TOKENS + estimate_tokens(part.text),
        calls=(Call(part.call_id, part.name, "late" if late else "next", kind, asks_person=asks),),
        fixed=_why_tied(item, kind),
    )


def call_part(item: Json) -> Part:
    kind = kind_of(item)
    name = openai.full_name(item.get("namespace"), item.get("name") or kind.removesuffix("_call"))
    given = next((item[key] for key in ("arguments", "input", "action", "operation", "code") if key in item), "")
    arguments = None if kind in ("custom_tool_call", "program") else openai.arguments_of(given)
    return Part("call", openai.as_text(given), name, item.get("call_id") or item.get("id") or "", arguments)


def _why_tied(item: Json, kind: str) -> str:
    """A program's calls come in later responses, and name it as their caller."""
    return "it belongs to a program" if kind == "program" or (item.get("caller") or {}).get("caller_id") else ""


def _answered(item: Json) -> str | None:
    return item.get("call_id") or (item.get("id") if item["type"] == "local_shell_call_output" else None)


def _output(item: Json, kind: str, call_id: str) -> Facts:
    if kind == "tool_search_output":
        tokens = _tokens(item)
        results = (Result(call_id, tokens),)
        return Facts(
            "user", _digest(item), tokens, results=results, fixed="it holds tool definitions", tools=_tools(item)
        )
    content = output_content(item)
    takes_text = kind in PLAIN_OUTPUTS or (kind == "shell_call_output" and bool(item.get("output")))
    result = openai.result_of(call_id, content, takes_text=takes_text)
    side: Side = "assistant" if kind == "program_output" else "user"
    return Facts(side, digest([call_id, openai.essence(content)]), result.tokens, results=(result,), only_results=True)


def output_content(item: Json) -> Any:
    """Return any kind of output as a string or as content parts."""
    output = item.get("output", item.get("result"))
    if item["type"] == "shell_call_output":
        return "\n".join(each[key] for each in output or () for key in ("stdout", "stderr") if each.get(key))
    return [output] if isinstance(output, dict) else output


def _other(item: Json, kind: str) -> Facts:
    """Whatever changes tools or settings, is opaque, or is unknown stays where it is."""
    # The provider's own items may be what a reasoning item leads to, which then has to stay as well.
    by_model = kind in ("mcp_approval_request", "tool_search_output")
    side: Side = "assistant" if by_model else "system"
    return Facts(
        side,
        _digest(item, item.get("encrypted_content") or (kind == "item_reference" and item["id"])),
        _tokens(item),
        fixed=f"it holds an item of type {kind}",
        summary=kind == "compaction",
        tools=_tools(item) if kind in ("additional_tools", "tool_search_output") else (),
        server_state=kind if kind == "item_reference" else "",
    )


def _tools(item: Json) -> tuple[str, ...]:
    return tuple(name for name, _ in openai.named_tools(item.get("tools") or ()))


def _lasting(item: Json) -> Json:
    return {key: value for key, value in item.items() if key not in _INCIDENTAL and value is not None}


def _digest(item: Json, more: object = None) -> str:
    return digest([_lasting(item), more])


def _tokens(item: Json) -> int:
    if item.get("type") == "image_generation_call":
        return IMAGE_TOKENS
    return estimate_tokens(openai.as_text(_lasting(item))) + _sealed_tokens(item)


def _sealed_tokens(item: Json) -> int:
    return len(item.get("encrypted_content") or "") // _SEALED_CHARS_PER_TOKEN


def _reasoning_text(item: Json) -> str:
    return openai.text_of(item.get("summary")) or openai.text_of(item.get("content"))


def parts(item: Json) -> list[Part]:
    kind = kind_of(item)
    if kind == "message" and item["role"] == "user":
        return openai.user_parts(shares_of(item))
    if kind in ("message", "agent_message"):
        return openai.parts_of(item["content"])
    if kind == "reasoning":
        return [Part("thinking", _reasoning_text(item))]
    if _is_call(item, kind):
        return [call_part(item)]
    if kind.endswith("_output") and kind != "tool_search_output" and (call_id := _answered(item)):
        return openai.result_parts(call_id, output_content(item))
    return [Part("other", openai.as_text(_lasting(item)), kind)]
