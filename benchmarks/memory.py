"""A headless session of 20,000 rounds with regular snips: python -m benchmarks.memory"""

import gc
import re
import tempfile
import time
import tracemalloc

from benchmarks.harness import table
from benchmarks.workload import source_text
from ctxsnip import Session

ROUNDS, SNIP_EVERY, REPORT_EVERY = 20_000, 20, 4000
HEAD = {"model": "claude-opus-5-6", "max_tokens": 8000, "tools": [{"name": "Read", "input_schema": {"type": "object"}}]}


def step(session: Session, number: int) -> None:
    sent = session.prepare(HEAD)["messages"]
    call = {"type": "tool_use", "id": f"toolu_{number:024}", "name": "Read", "input": {"path": f"{number}.py"}}
    if number % SNIP_EVERY == 0:
        tags = re.findall(r"\[id:(\w+)\]", str(sent))
        call |= {"name": "snip", "input": {"from": tags[0], "to": tags[-2]}}
    session.observe({"content": [{"type": "thinking", "thinking": "", "signature": f"s{number}"}, call]})
    read = {"type": "tool_result", "tool_use_id": call["id"], "content": source_text(number, 3000)}
    session.add({"role": "user", "content": [session.execute(call) if call["name"] == "snip" else read]})


def main() -> None:
    with tempfile.TemporaryDirectory() as logs:
        session = Session(store=logs, headless=True)
        session.add({"role": "user", "content": "Read everything."})
        session.prepare(HEAD)
        tracemalloc.start()
        rows = []
        for number in range(1, ROUNDS + 1):
            step(session, number)
            if number % REPORT_EVERY == 0:
                gc.collect()
                rows.append([number, tracemalloc.get_traced_memory()[0] // 1024])
        tracemalloc.stop()
        table("Memory allocated since the first request and still held", ["rounds", "kB"], rows)
        began = time.perf_counter()
        assert source_text(1, 3000) in session.recall(query="path: 1.py\n")
        print(f"\nRecalling the first round by query, from the log: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
