"""Time the way from client to provider for one growing history in each dialect, with and without the proxy.

    python -m benchmarks.openai_delay [MEGABYTES]

Nothing is cut, so that the whole history travels each time. The dialects take turns, so that load hits all alike.
"""

import http.client
import json
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.openai_corpus import OURS, started
from tests.fakes import Anthropic, Chat, Responses, call, serve

RESULT_BYTES, TIMED_ROUNDS = 4000, 60
TOOLS = [{"name": f"mcp__ctxsnip__{name}"} for name in ("snip", "recall")]


def round_in(fake: object, number: int) -> list[dict]:
    call_id, text = f"call_{number:020d}", f"line {number:05d}\n" * (RESULT_BYTES // 12)
    if isinstance(fake, Responses):
        made = {"type": "function_call", "call_id": call_id, "name": "read", "arguments": "{}"}
        return [made, {"type": "function_call_output", "call_id": call_id, "output": text}]
    if isinstance(fake, Chat):
        made = {"id": call_id, "type": "function", "function": {"name": "read", "arguments": "{}"}}
        return [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": call_id, "content": text}]
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "read", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]},
    ]


def timed(fakes: list, port: int, rounds: int) -> dict[str, float]:
    histories = {fake: [b'{"role":"user","content":"Go."}'] for fake in fakes}
    delays: dict[str, list[float]] = {type(fake).__name__: [] for fake in fakes}
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for number in range(rounds + TIMED_ROUNDS):
            for fake, history in histories.items():
                history += [json.dumps(message).encode() for message in round_in(fake, number)]
                if number < rounds:
                    continue
                tools = [{"type": "function", "function": tool} for tool in TOOLS] if isinstance(fake, Chat) else TOOLS
                head = json.dumps({"model": "m", "tools": tools, fake.history_key: []}).encode()[:-2]
                body = head + b",".join(history) + b"]}"
                fake.then(call("read").with_id(f"call_{number + 1:020d}"))
                began = time.perf_counter()
                connection.request("POST", fake.path, body, {"x-ctxsnip-conversation": type(fake).__name__})
                connection.getresponse().read()
                delays[type(fake).__name__].append(fake.last.received_at - began)
    return {name: round(1000 * statistics.median(each), 2) for name, each in delays.items()}


def main() -> None:
    rounds = int(float(sys.argv[1] if sys.argv[1:] else 4) * 1e6 / RESULT_BYTES)
    fakes = [kind(window=10**9, keep=1) for kind in (Anthropic, Responses, Chat)]
    with serve(*fakes) as server, tempfile.TemporaryDirectory() as home:
        print("direct, ms:", timed(fakes, server.port, rounds))
        with started(OURS.partition("=")[2] + " --no-auto", server.url, Path(home)) as port:
            print("through ctxsnip, ms:", timed(fakes, port, rounds))
    if rejected := [error.message for fake in fakes for error in fake.rejections]:
        sys.exit(f"The providers refused requests: {rejected[0]}")


if __name__ == "__main__":
    main()
