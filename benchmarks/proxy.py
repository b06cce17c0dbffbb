"""The proxy beside a minimal pass-through and a peer, in one run: python -m benchmarks.proxy [--cliff PATH] [PART…]"""

import argparse
import itertools
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import Server, first_byte_ms, our_tools, send, started, table
from benchmarks.workload import DIALECTS, Conversation
from ctxsnip import Session

SIZES = (50_000, 200_000, 1_000_000)
PLAIN, OURS, NO_AUTO = "pass-through", "ctxsnip", "ctxsnip --no-auto"


class Bench:
    def __init__(self, stack: ExitStack, cliff: str | None) -> None:
        self._stack, self.home = stack, stack.enter_context(tempfile.TemporaryDirectory())
        self.direct = stack.enter_context(started([sys.executable, "-m", "benchmarks.upstream", "{port}"], self.home))
        url = f"http://127.0.0.1:{self.direct.port}"
        ours = [sys.executable, "-m", "ctxsnip", "serve", "--port", "{port}", "--upstream", url, "--store"]
        self.commands = {
            PLAIN: [sys.executable, "-m", "benchmarks.passthrough", "{port}", url],
            OURS: [*ours, f"{self.home}/auto"],
            NO_AUTO: [*ours, f"{self.home}/plain", "--no-auto"],
        }
        if cliff:
            self.commands["cliff"] = [
                cliff,
                "serve",
                "--port",
                "{port}",
                "--anthropic-upstream",
                url,
                "--openai-upstream",
                url,
            ]
        self.servers = {name: stack.enter_context(self.start(name)) for name in self.commands}
        self.tools = our_tools(self.servers[OURS])
        self._names = (f"c{number}" for number in itertools.count())

    def start(self, name: str):
        return started(self.commands[name], self.home)

    def talk(self, tokens: int, dialect: str = "anthropic", **settings: int) -> Conversation:
        return Conversation(dialect, next(self._names), tokens, self.tools, **settings)


def delay(bench: Bench, steps: int = 60) -> None:
    rows = []
    for dialect, tokens in itertools.product(DIALECTS, SIZES):
        talk = bench.talk(tokens, dialect)
        connections = {name: server.connect() for name, server in ({"direct": bench.direct} | bench.servers).items()}
        times: dict[str, list[float]] = {name: [] for name in connections}
        # Each request goes to every contestant in turn, so that they all meet the same noise.
        for _ in range(steps + 1):
            body = talk.body()
            for name, connection in connections.items():
                times[name].append(first_byte_ms(connection, talk, body))
                time.sleep(0.005)
            talk.grow()
        direct = statistics.median(times.pop("direct")[1:])
        added = [statistics.median(each[1:]) - direct for each in times.values()]
        rows.append([dialect, tokens, *added, max(times[OURS][1:]) - direct])
    table("Added time to first byte, median ms", ["dialect", "tokens", *bench.servers, "ctxsnip, worst"], rows)


def throughput(bench: Bench) -> None:
    rows = []
    for dialect, tokens in itertools.product(DIALECTS, SIZES):
        steps = max(6, 1_000_000 // tokens)
        talks = [bench.talk(tokens, dialect) for _ in range(32)]
        scripts = [[(talk.body(), talk.key, talk.grow())[:2] for _ in range(steps + 1)] for talk in talks]
        rows.append(
            [dialect, tokens, *(_requests_a_second(server, talks, scripts) for server in bench.servers.values())]
        )
    table("Requests a second, 32 conversations", ["dialect", "tokens", *bench.servers], rows)


def _requests_a_second(server: Server, talks: list[Conversation], scripts: list[list]) -> int:
    def play(talk: Conversation, script: list) -> None:
        connection = server.connect()
        for body, key in script:
            send(connection, talk, body, step=key).read()

    with ThreadPoolExecutor(len(talks)) as pool:
        list(pool.map(play, talks, [script[:1] for script in scripts]))
        # First requests are timed elsewhere. This lets a contestant finish with them.
        time.sleep(2)
        began = time.perf_counter()
        list(pool.map(play, talks, [script[1:] for script in scripts]))
    return round(sum(len(script) - 1 for script in scripts) / (time.perf_counter() - began))


def stall(bench: Bench) -> None:
    rows = []
    for shape, result_bytes in (("16,000 results", 3000), ("three results", 17_000_000)):
        gaps = []
        for _ in range(3):
            large = bench.talk(12_500_000, result_bytes=result_bytes)
            body = large.body()
            gaps.append([_longest_gap(bench, bench.servers[name], large, body) for name in (PLAIN, OURS, NO_AUTO)])
        rows.append([shape, *map(statistics.median, zip(*gaps, strict=True))])
    table(
        "Longest gap in a small stream beside a first 50 MB request, median of three, ms",
        ["made of", PLAIN, OURS, NO_AUTO],
        rows,
    )


def _longest_gap(bench: Bench, server: Server, large: Conversation, body: bytes) -> float:
    small, connection = bench.talk(0), server.connect()
    response = send(connection, small, small.body(), pings="1000000")
    sender = threading.Thread(target=lambda: send(server.connect(), large, body).read())
    sender.start()
    arrivals = []
    while sender.is_alive():
        response.read1()
        arrivals.append(time.perf_counter())
    connection.close()
    return 1000 * max(later - earlier for earlier, later in itertools.pairwise(arrivals))


def occasions(bench: Bench) -> None:
    rows = []
    for tokens in SIZES:
        talk = bench.talk(tokens)
        with bench.start(NO_AUTO) as server:
            time.sleep(1)
            first = first_byte_ms(server.connect(), talk, talk.body())
        talk.grow()
        with bench.start(NO_AUTO) as server:
            time.sleep(1)
            connection = server.connect()
            restarted = first_byte_ms(connection, talk, talk.body())
            session = Session.resume(talk.name, store=f"{bench.home}/plain")
            records = session.records()
            session.snip(records[2].uuid, records[len(records) // 2].uuid)
            talk.grow()
            cut = first_byte_ms(connection, talk, talk.body())
        recalls = []
        for arguments in ({"id": records[2].id}, {"query": f"module_{talk.name}_1.py"}):
            began = time.perf_counter()
            session.recall(**arguments)
            recalls.append(1000 * (time.perf_counter() - began))
        on_disk = Path(session.location).stat().st_size / len(talk.body())
        fresh = bench.talk(tokens)
        weighed = first_byte_ms(bench.servers[OURS].connect(), fresh, fresh.body())
        rows.append([tokens, first, restarted, cut, weighed, *recalls, f"{on_disk:.2f}"])
    heading = ["tokens", "first seen", "after a restart", "half cut by hand", "first seen, weighed and cut"]
    table("Rarer requests, ms to first byte", [*heading, "recall by id", "recall by query", "log / history"], rows)


def footprint(bench: Bench, conversations: int = 10_000) -> None:
    rows = []
    for name in (PLAIN, OURS):
        starts = []
        for _ in range(5):
            with bench.start(name) as server:
                starts.append(server.start_seconds)
        with bench.start(name) as server:
            time.sleep(2)
            idle, connection = server.megabytes(), server.connect()
            talk = Conversation("anthropic", "NAMED", 12_000, bench.tools)
            body = talk.body()
            for number in range(conversations):
                talk.name = f"{number:05}"
                send(connection, talk, body.replace(b"NAMED", talk.name.encode())).read()
            rows.append([name, f"{statistics.median(starts):.2f}", idle, server.megabytes()])
    table("Footprint", ["", "start to listening, s", "idle, MB", f"after {conversations:,} conversations, MB"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (delay, throughput, stall, occasions, footprint)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cliff", help="the peer's command (pip install cliffcompaction==0.1.0)")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        with ExitStack() as stack:
            parts[name](Bench(stack, arguments.cliff))


if __name__ == "__main__":
    main()
