"""Time and memory of snipping one very large Claude Code transcript, beside cozempic.

    python benchmarks/transcript_snip.py [FOLDER] [--cozempic PATH] [--megabytes 100] [--runs 3]

The transcripts in FOLDER are joined, end to end and without their compactions, into one conversation.
With no FOLDER a conversation of long file reads is generated.
"""

import argparse
import itertools
import json
import lzma
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

NAMES = re.compile(rb'(?<=")([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?:toolu|msg)_\w+)(?=")')
SESSION = "00000000-0000-4000-8000-000000000000"
# Without these it reports to its makers, updates itself and installs hooks.
QUIET = {f"COZEMPIC_NO_{name}": "1" for name in ("TELEMETRY", "AUTO_UPDATE", "AUTO_INIT", "GLOBAL_INIT")}


def renamed_rows(path: Path, copy: int) -> Iterator[dict]:
    def rename(found: re.Match[bytes]) -> bytes:
        fresh = uuid.uuid5(uuid.NAMESPACE_OID, f"{copy}{found[0]!r}")
        return (f"{found[0].split(b'_')[0].decode()}_{fresh.hex[:24]}" if b"_" in found[0] else str(fresh)).encode()

    with (lzma.open if path.suffix == ".xz" else open)(path, "rb") as file:
        for line in file:
            if line.startswith(b"{"):
                yield json.loads(NAMES.sub(rename, line))


def join(folder: Path, target: Path, size: int) -> None:
    paths = sorted(path for path in folder.rglob("*.jsonl*") if not path.name.startswith("agent-"))
    tip = str(uuid.uuid4())
    first = {"type": "user", "uuid": tip, "parentUuid": None, "message": {"role": "user", "content": "Begin."}}
    with target.open("wb") as file:
        file.write(json.dumps(first | {"sessionId": SESSION}).encode() + b"\n")
        for copy, path in enumerate(itertools.cycle(paths)):
            rows = list(renamed_rows(path, copy))
            known = {row["uuid"] for row in rows if "uuid" in row}
            for row in rows:
                if row.get("subtype") == "compact_boundary":
                    row = {key: row[key] for key in ("type", "uuid", "timestamp")} | {"subtype": "informational"}
                if row.get("isCompactSummary"):
                    row["message"]["content"] = "Go on."
                    del row["isCompactSummary"]
                if "uuid" in row:
                    row["parentUuid"] = row.get("parentUuid") if row.get("parentUuid") in known else tip
                    tip = row["uuid"]
                line = json.dumps(row | {"sessionId": SESSION}, separators=(",", ":"), ensure_ascii=False)
                file.write(line.encode(errors="replace") + b"\n")
            if file.tell() >= size:
                return


def generate(target: Path, size: int) -> None:
    """An agent that reads the standard library, a file a step. As the client does, it saves each result twice."""
    files = sorted(Path(os.__file__).parent.glob("[a-r]*/*.py"))
    tip = None
    with target.open("w", encoding="utf-8") as file:
        for step, path in enumerate(itertools.cycle(files)):
            lines = path.read_text(errors="replace").splitlines()[:600]
            text = "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))
            call = {"type": "tool_use", "id": f"toolu_{step:024}", "name": "Read", "input": {"file_path": str(path)}}
            reply = {"id": f"msg_{step}", "role": "assistant", "model": "claude-opus-4-6", "content": [call]}
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
            rows = [{"type": "user", "message": {"role": "user", "content": "Read on."}}] * (step % 25 == 0)
            rows.append({"type": "assistant", "message": reply})
            rows.append({"type": "user", "message": {"role": "user", "content": [result]}, "toolUseResult": lines})
            for row in rows:
                link = {"parentUuid": tip, "uuid": (tip := str(uuid.uuid4())), "sessionId": SESSION}
                file.write(json.dumps(row | link | {"timestamp": "2026-01-01T00:00:00Z"}) + "\n")
            if file.tell() >= size:
                return


def measure(command: list[str], home: Path) -> tuple[float, float, float]:
    """Return wall seconds, CPU seconds and peak megabytes."""
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "XDG_CACHE_HOME": str(home.parent)} | QUIET
    started = time.perf_counter()
    with (home / "output").open("w+") as output:
        process = subprocess.Popen(command, env=env, cwd=home, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command[0]} failed: {(home / 'output').read_text()[-1000:]}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--cozempic", type=os.path.abspath, default=shutil.which("cozempic"))
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    commands = {"ctxsnip": [sys.executable, "-m", "ctxsnip", "snip", "{}", "--auto"]}
    if args.cozempic:
        commands["cozempic"] = [args.cozempic, "treat", "{}", "--execute"]
    figures: dict[str, list[tuple[float, float, float]]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as scratch:
        joined = Path(scratch, "joined.jsonl")
        size = args.megabytes * 10**6
        join(args.folder, joined, size) if args.folder else generate(joined, size)
        print(f"{joined.stat().st_size / 1e6:.0f} MB, median of {args.runs} runs")
        # The price list is cached once a month, so that is no part of a snip.
        warm_up = [sys.executable, "-c", "import ctxsnip.prices as prices; prices.warm_up()"]
        subprocess.run(warm_up, env=os.environ | {"XDG_CACHE_HOME": scratch}, check=True)
        for _, (name, command) in itertools.product(range(args.runs), commands.items()):
            with tempfile.TemporaryDirectory(dir=scratch) as home:
                copy = Path(home, ".claude/projects/benchmark", f"{SESSION}.jsonl")
                copy.parent.mkdir(parents=True)
                shutil.copy(joined, copy)
                os.utime(copy, (0, 0))  # cozempic leaves alone a file that seems to be in use
                figures[name].append(measure([word.format(copy) for word in command], Path(home)))
    medians = {
        name: [statistics.median(column) for column in zip(*runs, strict=True)] for name, runs in figures.items()
    }
    for name, (wall, cpu, peak) in medians.items():
        print(f"{name:9} {wall:5.2f} s  {cpu:5.2f} s CPU  {peak:4.0f} MB")
    if args.cozempic:
        wall, cpu, peak = (ours / theirs for ours, theirs in zip(*medians.values(), strict=True))
        print(f"{'ratio':9} {wall:5.2f}    {cpu:5.2f}        {peak:4.2f}")


if __name__ == "__main__":
    main()
