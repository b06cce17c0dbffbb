"""One step of `Session`, beside encoding the same history once, as any SDK does: python -m benchmarks.library"""

import itertools
import json
import statistics
import tempfile
import time

from benchmarks.harness import table
from benchmarks.workload import BYTES_A_TOKEN, Conversation, reply_items
from ctxsnip import Session

STEPS = 40


def measure(tokens: int, auto: bool, logs: str) -> list[object]:
    talk, session = Conversation("anthropic", f"c{tokens}{auto}", tokens, []), Session(store=logs, auto=auto)
    history: list[dict] = []
    ours, encoding = [], []
    for _ in range(STEPS + 1):
        request = json.loads(talk.body())
        # A caller keeps its old messages, but for the one whose cache marker has moved on.
        history[-1:] = request["messages"][max(0, len(history) - 1) :]
        request["messages"] = history
        began = time.perf_counter()
        json.dumps(request)
        encoding.append(time.perf_counter() - began)
        began = time.perf_counter()
        sent = session.prepare(request)
        prepared = time.perf_counter() - began
        usage = {"cache_read_input_tokens": len(json.dumps(sent)) // BYTES_A_TOKEN}
        began = time.perf_counter()
        session.observe(reply_items("anthropic", talk.key)[0] | {"usage": usage})
        ours.append(prepared + time.perf_counter() - began)
        talk.grow()
    return [tokens, "on" if auto else "off", 1000 * statistics.median(ours[1:]), 1000 * statistics.median(encoding)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(*case, folder) for case in itertools.product((50_000, 200_000, 1_000_000), (True, False))]
    table("`prepare` and `observe`, median ms", ["tokens", "automatic cuts", "ctxsnip", "`json.dumps` alone"], rows)
