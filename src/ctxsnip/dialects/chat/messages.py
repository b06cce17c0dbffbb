"""Reading a Chat Completions message."""

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import FRAME_TOKENS, Call, Facts, Part, estimate_tokens
from ctxsnip.core.ids import digest
from ctxsnip.dialects import authors, openai
from ctxsnip.dialects.breakpoints import blocks, lifetimes
from ctxsnip.dialects.shares import Shares

# Where servers put reasoning: as text, and as the signed blocks of a Claude model behind a gateway.
REASONING_TEXTS = ("reasoning_content", "reasoning")
REASONING_BLOCKS = ("reasoning_details", "thinking_blocks")
_UNPAIRED = "it is a function call without an id"


def describe(message: Json) -> Facts:
    role, content = message["role"], message.get("content")
    breakpoints = lifetimes([*blocks(content), *(message.get("tool_calls") or ()), message])
    said, tokens = [role, openai.essence(content)], openai.tokens_of(content)
    if role == "tool":
        result = openai.result_of(message["tool_call_id"], content)
        return Facts(
            "user",
            digest([said, result.call_id]),
            result.tokens,
            results=(result,),
            only_results=True,
            breakpoints=breakpoints,
        )
    if role == "user":
        return openai.user_facts(Shares.of(blocks(content)), digest([said, message.get("name")]), tokens, breakpoints)
    if role != "assistant":
        return Facts("system", digest(said), tokens, fixed=f"it is a {role} message", breakpoints=breakpoints)

    calls = [call_part(each) for each in message.get("tool_calls") or ()]
    asked = [[call.call_id, call.name, call.text if call.arguments is None else call.arguments] for call in calls]
    signatures = _bound_signatures(message)
    reasoning = max(estimate_tokens(_reasoning_text(message)), sum(map(estimate_tokens, signatures)) // 2)
    return Facts(
        role,
        digest([said, asked, message.get("function_call")]),
        tokens + sum(FRAME_TOKENS + estimate_tokens(call.text) for call in calls) + (0 if signatures else reasoning),
        calls=tuple(Call(call.call_id, call.name, asks_person=authors.asks_a_person(call.name)) for call in calls),
        fixed=_UNPAIRED if message.get("function_call") else "",
        thinking=digest(signatures) if signatures else "",
        thinking_tokens=reasoning if signatures else 0,
        breakpoints=breakpoints,
    )


def call_part(call: Json) -> Part:
    if custom := call.get("custom"):
        return Part("call", custom["input"], custom["name"], call["id"])
    given = call["function"].get("arguments") or ""
    return Part("call", openai.as_text(given), call["function"]["name"], call["id"], openai.arguments_of(given))


def _bound_signatures(message: Json) -> list[str]:
    """Only Claude's signatures bind what came before. Any other reasoning is simply kept with its message."""
    details = [each for each in message.get("reasoning_details") or () if "anthropic" in (each.get("format") or "")]
    signed = (each.get("signature") or each.get("data") for each in (*details, *(message.get("thinking_blocks") or ())))
    return [signature for signature in signed if signature]


def _reasoning_text(message: Json) -> str:
    return next((message[key] for key in REASONING_TEXTS if message.get(key) and isinstance(message[key], str)), "")


def _blocks_text(message: Json) -> str:
    """Some gateways give the text only beside its signature."""
    held = (each for key in REASONING_BLOCKS for each in message.get(key) or () if isinstance(each, dict))
    texts = (each.get("text") or each.get("thinking") or each.get("summary") for each in held)
    return "\n".join(text for text in texts if isinstance(text, str))


def parts(message: Json) -> list[Part]:
    if message["role"] == "tool":
        return openai.result_parts(message["tool_call_id"], message.get("content"))
    if message["role"] == "user":
        return openai.user_parts(Shares.of(blocks(message.get("content"))))
    thinking = [Part("thinking", text)] if (text := _reasoning_text(message) or _blocks_text(message)) else []
    return [*thinking, *openai.parts_of(message.get("content")), *map(call_part, message.get("tool_calls") or ())]
