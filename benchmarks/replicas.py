"""Throughput of one and of two replicas on PostgreSQL, and the processor time that a request costs each part.

    python -m benchmarks.replicas [--conversations 16] [--rounds 120]

Conversations grow by a round with each request, go round the replicas with no stickiness, under the default
policy. The provider is a stub that streams a tool call at once. Everything runs on this machine, so throughput grows
with replicas only while it has idle cores.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import started
from benchmarks.workload import Conversation
from ctxsnip.core.tools import TOOLS
from tests.postgres.server import Postgres
from tests.shared_proxy.rig import TOKENS, Replica

HEADERS = {"x-ctxsnip-token": TOKENS["ann"], "content-type": "application/json"}
DECLARED = [tool | {"name": f"mcp__ctxsnip__{tool['name']}"} for tool in TOOLS]


def requests_of(name, rounds):
    """They are made beforehand, so that the client takes little of the machine."""
    talk, requests = Conversation("anthropic", name, 0, DECLARED), []
    for _ in range(rounds):
        requests.append((talk.body(), talk.headers()))
        talk.grow()
    return requests


async def converse(client, urls, requests):
    """Return how long each request took, and its size."""
    taken = []
    for (body, headers), url in zip(requests, itertools.cycle(urls)):
        began = time.perf_counter()
        async with client.post(f"{url}/v1/messages", data=body, headers=headers) as response:
            assert b"message_stop" in await response.read()
        taken.append((time.perf_counter() - began, len(body)))
    return taken


async def figures(client, urls):
    totals = dict.fromkeys(("process_cpu_seconds_total", "process_resident_memory_bytes", "ctxsnip_cuts_total"), 0.0)
    for url in urls:
        async with client.get(f"{url}/ctxsnip/metrics") as response:
            for family in text_string_to_metric_families(await response.text()):
                for sample in family.samples:
                    if sample.name in totals:
                        totals[sample.name] += sample.value
    return list(totals.values())


def children_seconds():
    times = os.times()
    return times.children_user + times.children_system


async def measure(postgres, upstream, count, folder, talks):
    store = postgres.empty_store()
    with contextlib.ExitStack() as stack:
        flags = ("--upstream", upstream, "--store", store)
        urls = [stack.enter_context(Replica(folder / f"{number}.log", *flags)).url for number in range(count)]
        async with aiohttp.ClientSession(headers=HEADERS) as client:
            await converse(client, urls, requests_of("warming", 4))
            await figures(client, urls)  # the first scrape loads a library
            before, began = await figures(client, urls), time.perf_counter()
            ended = await asyncio.gather(*(converse(client, urls, talk) for talk in talks))
            taken = [each for talk in ended for each in talk]
            seconds = time.perf_counter() - began
            cpu, memory, cuts = await figures(client, urls)
    [(stored,)] = postgres.run("SELECT pg_total_relation_size('ctxsnip_lines')", store)
    # A process's time is counted once it has ended.
    others = children_seconds()
    postgres.stop()
    database = children_seconds() - others
    postgres.start()
    print(
        f"{count} replica(s): {len(taken) / seconds:.0f} requests/s, "
        f"median {statistics.median(each[0] for each in taken) * 1000:.0f} ms; processor time a request: "
        f"replicas {(cpu - before[0]) / len(taken) * 1000:.1f} ms, database {database / len(taken) * 1000:.1f} ms; "
        f"{memory / count / 1e6:.0f} MB a replica; {stored / len(taken) / 1000:.1f} kB stored a round; "
        f"mean body {statistics.mean(each[1] for each in taken) / 1000:.0f} kB; {cuts:.0f} cuts"
    )


def main(given):
    print(f"{given.conversations} conversations at once, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before")
    talks = [requests_of(f"talk{number}", given.rounds) for number in range(given.conversations)]
    with (
        Postgres(fsync=True) as postgres,
        tempfile.TemporaryDirectory() as folder,
        started([sys.executable, "-m", "benchmarks.upstream", "{port}"], folder) as upstream,
    ):
        for count in (1, 2):
            asyncio.run(measure(postgres, f"http://127.0.0.1:{upstream.port}", count, Path(folder), talks))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--conversations", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=120)
    main(parser.parse_args())
