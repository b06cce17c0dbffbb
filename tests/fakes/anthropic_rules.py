"""The order in which Anthropic Messages wants turns and blocks. Messages follow the provider's wording."""

from dataclasses import dataclass

from tests.fakes.provider import Rejected

THINKING = ("thinking", "redacted_thinking")


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


@dataclass
class Order:
    """Where a history stands. Adjacent messages of one role are one turn."""

    role: str = ""
    turn: int = -1
    kind: str = ""  # of the turn's latest block
    waiting: frozenset = frozenset()  # calls that this or the next user turn must answer
    running: frozenset = frozenset()
    server_calls: frozenset = frozenset()
    results_only: bool = False
    past_results: bool = False
    in_loop: bool = False  # the model has answered since the last turn without results
    loop_began_thinking: bool = False
    has_results: bool = False
    tools: frozenset = frozenset()
    can_wait: bool = False


def enter(order, message):
    role, content = message["role"], blocks(message["content"])
    if role not in ("user", "assistant", "system"):
        raise Rejected(f"messages: Unexpected role {role!r}")
    if role == "system" and not content and message.get("output_config"):
        return
    if not content:
        raise Rejected(f"messages.{order.turn + 1}: all messages must have non-empty content")
    if message.get("clear_at") and any(block.get("cache_control") for block in content):
        raise Rejected(f"messages.{order.turn + 1}: a message with clear_at cannot have cache_control")
    if role == order.role:
        return
    if order.role != "assistant" or role != "user":
        _all_answered(order)
    if role == "system" and order.role != "user" and not order.kind.endswith("_tool_result"):
        raise Rejected(f"messages.{order.turn + 1}: role 'system' must follow a 'user' message")
    if order.role == "system" and role != "assistant":
        raise Rejected(f"messages.{order.turn}: role 'system' must precede an 'assistant' message or end the array")
    if role == "assistant" and not (order.in_loop and order.has_results):
        order.in_loop, order.loop_began_thinking = True, content[0]["type"] in THINKING
    if role == "user":
        order.has_results = False
    if role == "assistant":
        order.results_only = False
    order.role, order.turn, order.kind, order.past_results = role, order.turn + 1, "", False


def add(order, block, where):
    kind = block["type"]
    if kind == "text" and not block["text"].strip():
        raise Rejected(f"{where}: text content blocks must contain non-whitespace text")
    if kind in THINKING and block.get("cache_control"):
        raise Rejected(f"{where}.cache_control: Extra inputs are not permitted")
    wanted = {"tool_result": "user", "tool_use": "assistant", "tool_addition": "system", "tool_removal": "system"}
    if order.role != ("assistant" if kind in THINKING else wanted.get(kind, order.role)):
        raise Rejected(f"{where}: `{kind}` blocks cannot be in a {order.role} message")
    if kind == "tool_result":
        _result(order, block, where)
    elif order.role == "user":
        _all_answered(order)
        if order.server_calls or order.results_only:
            raise Rejected(f"{where}: only `tool_result` blocks are allowed while a server tool call is open")
        order.past_results = True
    elif kind == "tool_use":
        order.waiting |= {block["id"]}
        order.results_only |= (block.get("caller") or {}).get("type", "direct") != "direct"
    elif kind in ("server_tool_use", "mcp_tool_use"):
        order.server_calls |= {block["id"]}
    elif kind.endswith("_tool_result"):
        if block["tool_use_id"] not in order.server_calls:
            raise Rejected(f"{where}: unexpected `tool_use_id` found in `{kind}` blocks: {block['tool_use_id']}")
        order.server_calls -= {block["tool_use_id"]}
    elif kind in ("tool_addition", "tool_removal"):
        _tool_change(order, block["tool"], where)
    order.kind = kind


def _result(order, block, where):
    call_id = block["tool_use_id"]
    if call_id not in order.waiting and call_id not in order.running:
        raise Rejected(
            f"{where}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each `tool_result` block "
            "must have a corresponding `tool_use` block in the previous message."
        )
    if order.past_results:
        raise Rejected(f"{where}: `tool_result` blocks must come before any other content")
    order.waiting, order.running, order.has_results = order.waiting - {call_id}, order.running - {call_id}, True
    if block.get("status") == "running":
        if not order.can_wait:
            raise Rejected(f"{where}: a running result needs the wait_20261101 tool")
        order.running |= {call_id}
    inner = block.get("content") if isinstance(block.get("content"), list) else []
    if any(each["type"] == "text" and not each["text"] for each in inner):
        raise Rejected(f"{where}: text content blocks must be non-empty")
    references = [each["tool_name"] for each in inner if each["type"] == "tool_reference"]
    if references and len(references) < len(inner):
        raise Rejected(f"{where}: tool_reference blocks cannot be mixed with other content")
    for name in references:
        if name not in order.tools:
            raise Rejected(f"{where}: Tool reference '{name}' not found in available tools")


def _tool_change(order, tool, where):
    if tool["type"] == "tool_definition":
        order.tools |= {tool["definition"].get("name")}
    elif tool["type"] == "tool_reference" and tool["name"] not in order.tools:
        raise Rejected(f"{where}: unknown tool '{tool['name']}'")


def _all_answered(order):
    if order.waiting:
        raise Rejected(
            f"messages.{order.turn}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            f"{', '.join(sorted(order.waiting))}. Each `tool_use` block must have a corresponding `tool_result` block "
            "in the next message."
        )


def finish(order, body):
    if order.turn < 0:
        raise Rejected("messages: at least one message is required")
    _all_answered(order)
    paused = order.server_calls or order.kind.endswith("_tool_result") or order.kind == "compaction"
    if order.role == "assistant" and not paused:
        raise Rejected(
            "This model does not support assistant message prefill. The conversation must end with a user message."
        )
    manual = (body.get("thinking") or {}).get("type") == "enabled"
    if manual and order.has_results and not order.loop_began_thinking:
        raise Rejected(
            f"messages.{order.turn - 1}.content.0.type: Expected `thinking` or `redacted_thinking`. When `thinking` "
            "is enabled, a final `assistant` message must start with a thinking block."
        )


def check_marks(marks):
    lifetimes = [ttl for _, ttl in marks]
    if len(marks) > 4:
        raise Rejected(f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}.")
    if set(lifetimes) - {"5m", "1h"}:
        raise Rejected("cache_control.ttl: Input should be '5m' or '1h'")
    if "5m" in lifetimes and "1h" in lifetimes[lifetimes.index("5m") :]:
        raise Rejected("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")
