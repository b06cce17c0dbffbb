"""Three `ctxsnip serve` processes on one real PostgreSQL."""

import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fakes import Anthropic, fail, plain, serve, think
from tests.harness import Client, noise, post
from tests.postgres.server import PASSWORD
from tests.shared_proxy.rig import Balanced, Replica, boundaries, entries


@contextlib.contextmanager
def three_replicas(folder, store):
    with contextlib.ExitStack() as stack:
        upstream = stack.enter_context(serve(fake := Anthropic()))
        flags = ("--upstream", upstream.url, "--store", store, "--window=30000")
        replicas = [stack.enter_context(Replica(folder / f"{number}.log", *flags)) for number in range(3)]
        yield fake, store, {replica.url: replica for replica in replicas}
    assert not fake.rejections
    assert PASSWORD not in str([replica.logged for replica in replicas])


@pytest.fixture(scope="module")
def fleet(postgres, tmp_path_factory):
    with three_replicas(tmp_path_factory.mktemp("replicas"), postgres.empty_store()) as started:
        yield started


def client_of(fleet, name, **options):
    fake, store, replicas = fleet
    client = Client(Balanced(fake, store, list(replicas), name, **options))
    client.lifetime = "5m"
    return client


def test_every_replica_sends_the_same_bytes_through_cuts_asked_for_and_unasked(fleet):
    client = client_of(fleet, "same")
    door, tries = client.door, []

    def overloaded(request):
        tries.append(request.raw)
        return fail(529, headers={"retry-after-ms": "1"})

    def on_each(step, *arguments, **more):
        door.meanwhile = [overloaded, overloaded, lambda request: tries.append(request.raw)]
        step(*arguments, **more)
        assert tries[-3] == tries[-2] == tries[-1]

    client.type("Find the bug.")
    for number in range(12):
        on_each(client.read, f"file{number}", size=9000)
        if number == 3:
            on_each(client.snip, "BEGIN-file1 ", force=True)
    assert len({each["snipMetadata"]["trigger"] for each in boundaries(door.store, "same")}) > 1


def test_replicas_that_race_agree_on_one_boundary(fleet):
    client = client_of(fleet, "race")
    door, fake, urls = client.door, fleet[0], list(fleet[2])
    client.type("Find the bug.")
    for number in range(1, 7):
        client.read(f"file{number}")
        client.snip(f"BEGIN-file{number} ", force=True)
        body = client.body() | {"tools": [*client.head["tools"], *door.tools]}
        fake.script[:] = [fail(529)] * 3
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda url, body=body: post(url, "/v1/messages", body, door.headers), urls))
        assert len({request.raw for request in fake.requests[-3:]}) == 1
        assert f"END-file{number}" not in fake.last.text
        assert len(boundaries(door.store, "race")) == number


def test_nothing_is_lost_when_a_replica_is_killed_and_the_database_restarts(postgres, postgres_store, tmp_path):
    with three_replicas(tmp_path, postgres_store) as fleet:
        fake, _, replicas = fleet
        clients = [client_of(fleet, f"talk{number}", stream=number != 1) for number in range(2)]
        restart = threading.Timer(0.5, postgres.start)

        def kill(_):
            replicas[clients[0].door.url].process.kill()

        def crash(_):
            postgres.stop(crash=True)
            restart.start()

        def snip_three(client):
            # On a busy machine the restart can outlast a replica's patience. The model is then told to call again.
            if "again later" in client.snip("BEGIN-three", force=True):
                client.snip("BEGIN-three", force=True)

        def each(step):
            for client in clients:
                step(client)

        each(lambda client: client.explore("one", "two", "three"))
        each(lambda client: client.snip("BEGIN-one", force=True))
        first_seen = dict(zip(clients, fake.requests[-2:], strict=True))
        clients[0].door.meanwhile = [kill]  # with the boundary stored and the response not
        each(lambda client: client.read("four"))
        clients[0].door.meanwhile = [crash]  # as the model makes a call that another replica must answer
        try:
            each(snip_three)
        finally:
            restart.join()
        each(lambda client: client.read("five"))

        for client in clients:
            client.ask(think(), "Found it.")
            assert re.findall(r"END-(\w+)", client.sent.text) == ["two", "four", "five"]
            assert len(boundaries(client.door.store, client.door.name)) == 2
            assert plain(client.session.history()) == plain(client.history)
            logged = entries(client.door.store, client.door.name)
            assert len({entry["uuid"] for entry in logged}) == len(logged)
            client.type("What was in them?")
            for name in ("one", "three"):
                assert noise(name) in client.use("recall", id=first_seen[client].tag_of(f"END-{name}"))
        assert sum(replica.process.poll() is not None for replica in replicas.values()) == 1
