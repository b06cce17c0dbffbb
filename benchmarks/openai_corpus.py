"""Play recorded Codex rollouts and Chat Completions bodies through pruning proxies, to strict simulated providers.

    python -m benchmarks.openai_corpus FOLDER... \\
        --peer 'cliff=cliff serve --port {port} --openai-upstream {upstream}'

The client compacts by its own window, and the proxy "none" is that client alone.
Prints one JSON line for each folder and proxy. docs/dialects.md says what the figures mean.
"""

import argparse
import http.client
import json
import os
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.openai_playing import CHARS_PER_TOKEN, Score, Stage, play
from ctxsnip.transcripts.detect import read_transcript
from tests.fakes import Chat, Clock, Responses, serve

OURS = f"ctxsnip={shlex.quote(sys.executable)} -m ctxsnip serve --port {{port}} --upstream {{upstream}}"
COUNTS = ("requests", "misses", "compactions", "cuts", "typed_lost", "rejected", "unanswered")
# Below this size the two tool definitions are a large share of any bill.
SIZEABLE_TOKENS = 10_000
# Python loads this into a proxy, whose time then follows the recording's.
SITECUSTOMIZE = """import os, time
_file = os.open(os.path.join(os.path.dirname(__file__), "now"), os.O_RDONLY)
time.time = lambda: float(os.pread(_file, 20, 0))
"""


class SharedClock(Clock):
    def __init__(self, folder: Path) -> None:
        super().__init__(time.time())
        (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
        self._path = folder / "now"
        self._path.touch()
        self.advance(0)

    def advance(self, seconds: float) -> None:
        super().advance(seconds)
        with self._path.open("r+b") as file:
            file.write(b"%20.3f" % self.now)


@contextmanager
def started(command: str, upstream: str, home: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(home)}
    words = shlex.split(command.format(port=port, upstream=upstream))
    with (home / "output").open("wb") as output:
        process = subprocess.Popen(words, env=environment, stdout=output, stderr=output)
    try:
        while not _listens(port):
            if process.poll() is not None:
                sys.exit(f"{words[0]} did not start: {(home / 'output').read_text()[-500:]}")
            time.sleep(0.1)
        yield port
    finally:
        process.kill()
        process.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def offered_tools(connection: http.client.HTTPConnection) -> list[dict]:
    listing = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    connection.request("POST", "/mcp", listing, {"content-type": "application/json", "accept": "application/json"})
    response = connection.getresponse()
    answer = response.read()
    return json.loads(answer)["result"]["tools"] if response.status == 200 else []


def contest(paths: list[Path], command: str, model: str, window: int) -> list[Score]:
    """Play every file through one proxy, or straight to the provider if there is no command."""
    with tempfile.TemporaryDirectory() as folder:
        clock = SharedClock(Path(folder))
        options = {"clock": clock, "chars_per_token": CHARS_PER_TOKEN, "foreign_signatures": True, "keep": 4}
        fakes = {"responses": Responses(**options), "chat": Chat(**options)}

        def play_all(port: int) -> list[Score]:
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
                stage = Stage(connection, fakes, clock, offered_tools(connection))
                return [play(read_transcript(path), stage, model, window) for path in paths]

        with serve(*fakes.values()) as server:
            if not command:
                return play_all(server.port)
            with started(command, server.url, Path(folder)) as port:
                return play_all(port)


def figures(scores: list[Score], plain: list[Score]) -> dict:
    ours, theirs = (sum((score.counts for score in each), Counter()) for each in (scores, plain))
    bills = [
        score.counts["cost"] / base.counts["cost"]
        for score, base in zip(scores, plain, strict=True)
        if base.largest_prompt > SIZEABLE_TOKENS
    ]
    delays = [delay for score in scores for delay in score.delays]
    return {
        "bill": round(ours["cost"] / theirs["cost"], 3),
        "worst_bill": round(max(bills), 3) if bills else None,
        "tokens": round(ours["tokens"] / theirs["tokens"], 3),
        **{name: ours[name] for name in COUNTS},
        "delay_ms": round(1000 * statistics.median(delays), 2) if delays else None,
        "faults": sum((score.faults for score in scores), Counter()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", help="searched for .json and .jsonl files, plain or .xz")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND", help="with {port}, {upstream}")
    parser.add_argument("--model", default="", help="play every conversation as this model, with its kind of cache")
    parser.add_argument("--window", type=int, default=0, help="the client's window, which ctxsnip is told too")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth file")
    parser.add_argument("--each", action="store_true", help="also print a line for each file")
    arguments = parser.parse_args()
    ours = f"{OURS} --window {arguments.window}" if arguments.window else OURS
    for folder in arguments.folders:
        paths = sorted(folder.rglob("*.json*"))[:: arguments.every]
        if not paths:
            sys.exit(f"There are no conversations in {folder}.")
        plain = contest(paths, "", arguments.model, arguments.window)
        for name, _, command in (entry.partition("=") for entry in ("none", ours, *arguments.peer)):
            scores = contest(paths, command, arguments.model, arguments.window) if command else plain
            for path, score, base in zip(paths, scores, plain, strict=True) if arguments.each and command else ():
                print(json.dumps({"file": path.name, "proxy": name, **figures([score], [base])}))
            print(json.dumps({"folder": folder.name, "proxy": name, **figures(scores, plain)}), flush=True)


if __name__ == "__main__":
    main()
