"""Logs of any size for timing the commands and the page, written by the library itself."""

import random
import shutil
import uuid
from pathlib import Path

from ctxsnip import Session

_WORDS = [f"{random.Random(number).getrandbits(24):x}" for number in range(2000)]
_HEAD = {"model": "claude-opus-4-5", "max_tokens": 1000, "tools": [{"name": "Read", "input_schema": {}}]}
# Every so many rounds the user speaks, and all but the last few rounds since are cut.
_TURN = 100


def write_log(store, name, messages):
    """A prompt, then rounds whose results hold 0.5 to 8 kB. Return the ids of a removed round and of one in view."""
    session = Session(name, store=store, auto=False, headless=True, client="claude", project="/src/shop")
    pick = random.Random(name)
    for number in range(messages // 2):
        if number % _TURN == 0:
            if number:
                records = session.records()
                removed = records[-2 * _TURN + 1].uuid
                session.snip(removed, records[-5].uuid)
            session.add({"role": "user", "content": f"Find bug number {number} in the checkout."})
        session.prepare(_HEAD)
        use = {"type": "tool_use", "id": f"toolu_{number:020}", "name": "Read", "input": {"path": f"src/{number}.py"}}
        size = session.tokens
        usage = {"input_tokens": 5, "cache_read_input_tokens": size - 5, "output_tokens": 50}
        session.observe({"role": "assistant", "content": [{"type": "text", "text": "Next file."}, use], "usage": usage})
        text = "\n".join(" ".join(pick.choices(_WORDS, k=10)) for _ in range(pick.randint(7, 115)))
        session.add({"role": "user", "content": [{"type": "tool_result", "tool_use_id": use["id"], "content": text}]})
    return (removed if messages > 2 * _TURN else None), session.records()[-3].uuid


def write_many(folder, count):
    """Copies of one log of 100 messages, under ids of their own."""
    write_log(folder, "first", 100)
    for number in range(count - 1):
        shutil.copy(Path(folder, "first.jsonl"), Path(folder, f"{uuid.uuid5(uuid.NAMESPACE_OID, str(number))}.jsonl"))
