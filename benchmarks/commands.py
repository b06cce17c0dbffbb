"""Time every command on a small and a ten times larger input: python -m benchmarks.commands

Each figure is the best of three runs of the whole process, in seconds: wall time, and CPU time in brackets.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL

from benchmarks.commands_logs import write_log, write_many


def timed(store, *words, then=None):
    runs = []
    for _ in range(3):
        before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        run(store, *words)
        runs.append((time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before))
        if then:
            then()
    return "{:5.2f} ({:.2f})".format(*map(min, zip(*runs, strict=True)))


def run(store, *words):
    # An installed package has its bytecode.
    env = os.environ | {"CTXSNIP_STORE": str(store), "PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([sys.executable, "-m", "ctxsnip", *words], env=env, stdout=DEVNULL, stderr=DEVNULL, check=True)


def on_a_store(folder, count):
    write_many(folder, count)
    commands = ["sessions", "sessions --json", "stats", "forget --older-than 0 --dry-run"]
    return {command: timed(folder, *command.split()) for command in commands}


def on_a_log(folder, messages):
    removed, in_view = write_log(folder, "long", messages)
    log = Path(folder, "long.jsonl")
    data = log.read_bytes()
    commands = {
        **{
            each: each.split()
            for each in ("status", "cuts", "stats", "show", "show --json", "show --model-view", "undo")
        },
        "recall ID": ["recall", removed],
        "recall --query": ["recall", "--query", "src/17.py"],
        "snip ID": ["snip", in_view],
        "snip --auto --dry-run": ["snip", in_view, "--auto", "--dry-run"],
        "pin PATH": ["pin", "src/17.py"],
        "pin ID": ["pin", in_view],
        "forget": ["forget", "long", "--yes"],
    }
    found = {name: timed(folder, *words, then=lambda: log.write_bytes(data)) for name, words in commands.items()}
    return {"(megabytes)": f"{len(data) / 1e6:5.1f}"} | found


def main():
    print(f"{'start-up (--version)':34}{timed('', '--version')}")
    for measure, unit, sizes in ((on_a_store, "conversations", (100, 1000)), (on_a_log, "messages", (1000, 10_000))):
        columns = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                columns.append(measure(folder, size))
        print(f"\n{unit:34}" + "".join(f"{size:<16,}" for size in sizes))
        for name in columns[0]:
            print(f"{name:34}" + "".join(f"{column[name]:16}" for column in columns))


if __name__ == "__main__":
    main()
