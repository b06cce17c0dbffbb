"""Questions that tests ask of a request. Each takes a recorded `Request` or a plain body, in any dialect."""

import json
import re

_TAG = re.compile(r"\n\[id:([0-9a-z]{1,6})\]\Z")
_MARKS = ("cache_control", "prompt_cache_breakpoint")
NOT_TEXT = {"type", "role", "id", "call_id", "tool_use_id", "tool_call_id", "signature", "encrypted_content", *_MARKS}
_TEXT_TYPES = ("text", "input_text", "output_text")


def _body(request):
    return getattr(request, "body", request)


def history(request):
    """The messages, or the input items."""
    body = _body(request)
    if isinstance(body, list):
        return body
    found = body.get("messages", body.get("input", []))
    return [{"role": "user", "content": found}] if isinstance(found, str) else found


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from strings(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in NOT_TEXT:
                yield from strings(item)


def text_of(request):
    """All text that the model reads, system prompt included and top-level tool definitions left out."""
    body = _body(request)
    head = [] if isinstance(body, list) else [body.get("system"), body.get("instructions")]
    return "\n".join(strings([*head, history(body)]))


def tags_in(request):
    """The short ids that end a text, in order."""
    return [found[1] for text in strings(history(request)) if (found := _TAG.search("\n" + text[-16:]))]


def tag_of(request, needle):
    """The short id on the first tagged message that holds this text, or on the next one with a tag."""
    messages = history(request)
    for index, message in enumerate(messages):
        if any(needle in text for text in strings(message)):
            for later in messages[index:]:
                if tags := tags_in([later]):
                    return tags[-1]
    raise LookupError(f"No tagged message holds or follows {needle!r}.")


def results_in(request):
    """The text of every tool result, by call id, in order."""
    results = {}
    for message in history(request):
        content = message.get("content")
        for item in [message, *(content if isinstance(content, list) else [])]:
            if item.get("type") == "tool_result" or item.get("role") == "tool":
                results[item.get("tool_use_id") or item.get("tool_call_id")] = "\n".join(strings(item.get("content")))
            elif str(item.get("type")).endswith("_call_output"):
                results[item.get("call_id")] = "\n".join(strings(item.get("output")))
    return results


def exchanges_in(request):
    """Every call as [tool, arguments, the text of its result or None], in order. An id may come more than once."""
    found, waiting = [], {}
    for message in history(request):
        content = message.get("content")
        for item in [message, *(content if isinstance(content, list) else []), *(message.get("tool_calls") or ())]:
            if item.get("type") in ("tool_use", "function_call", "function"):
                made = item.get("function", item)
                found.append([made["name"], made["input"] if "input" in made else json.loads(made["arguments"]), None])
                waiting[item.get("call_id") or item["id"]] = found[-1]
        for call_id, text in results_in([message]).items():
            waiting[call_id][2] = text
    return found


def last_result(request):
    return list(results_in(request).values())[-1]


def tools_in(request):
    """Every declared tool as (namespace or None, definition), wherever it is declared."""
    body = _body(request)
    declared = list(body.get("tools") or [])
    for item in history(body):
        if item.get("type") in ("additional_tools", "tool_search_output"):
            declared += item.get("tools") or []
    found = []
    for tool in declared:
        if tool.get("type") == "namespace":
            found += [(tool["name"], inner) for inner in tool["tools"]]
        else:
            found.append((None, tool.get("function") or tool.get("custom") or tool))
    return found


def tool_names(request):
    return [tool.get("name", tool.get("type")) for _, tool in tools_in(request)]


def plain(value):
    """A copy without what providers ignore when they compare prefixes: cache marks and string-versus-block form."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {key: plain(item) for key, item in value.items() if key not in _MARKS and item is not None}
    for key in ("content", "output", "system"):
        match copy.get(key):
            case [{"type": kind, "text": text, **rest}] if kind in _TEXT_TYPES and not any(rest.values()):
                copy[key] = text
    return copy


def is_billing_header(block):
    return block.get("text", "").startswith("x-anthropic-billing-header")


def _head(body):
    system = body.get("system")
    if isinstance(system, list):
        system = [block for block in system if not is_billing_header(block)]
    return plain({"system": system, "instructions": body.get("instructions"), "tools": body.get("tools")})


def extends(later, earlier):
    """Whether `later` has the tools, system prompt and history of `earlier`, with at most new messages at the end."""
    old, new = history(earlier), history(later)
    return (
        _head(_body(later)) == _head(_body(earlier))
        and len(new) >= len(old)
        and all(a == b or plain(a) == plain(b) for a, b in zip(old, new, strict=False))
    )


def cuts_in(requests):
    """The positions of the requests that do not extend the one before."""
    return [index for index in range(1, len(requests)) if not extends(requests[index], requests[index - 1])]
