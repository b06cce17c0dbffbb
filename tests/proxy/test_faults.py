"""Whatever fails around it, nothing acknowledged is lost, no cut is forgotten, and the conversation goes on."""

import contextlib
import errno
import http.client
import json
import os
import random
import resource
import socket
import subprocess
import sys
import threading
import time

import pytest

from ctxsnip import Session
from tests.fakes import Anthropic, Rejected, call, cuts_in, drop, plain, say, serve, stall, think
from tests.harness import READ, Client, Proxied, client_through, mcp_tools, post, serve_command


class Process(Proxied):
    """The proxy as a process of its own."""

    def restart(self, **popen):
        self._proxy.close()
        arguments = "--upstream", self.upstream.url, "--store", self.store, "--no-auto"
        self.process, self.url = self._proxy.enter_context(serve_command(*arguments, **popen))

    @property
    def warnings(self):
        return json.loads(post(self.url, "/ctxsnip/health", None, method="GET")[1])["warnings"]


def streamed(client, *turn):
    """Start a streamed request, and return its connection."""
    client.fake.script[:] = [list(turn)]
    body = client.body() | {"tools": [READ, *client.door.tools], "stream": True}
    connection = http.client.HTTPConnection(client.door.url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/v1/messages", json.dumps(body), client.door.headers)
    return connection


def test_kill_9_at_random_points(tmp_path):
    chance = random.Random(9)
    with client_through(Process, tmp_path) as client:
        client.type("Start.")
        number, snipped = 0, []
        for _ in range(5):
            killer = threading.Timer(chance.uniform(0.1, 0.4), client.door.process.kill)
            killer.start()
            with pytest.raises((OSError, http.client.HTTPException)):
                while True:
                    number += 1
                    client.read(f"file{number}", size=50_000)
                    client.snip(f"END-file{number}")
                    snipped.append(f"BEGIN-file{number} ")
            killer.join()
            client.door.restart()
            # As a client does: a call that it heard of is run again, a request that failed is sent again.
            if client.history[-1]["role"] == "assistant":
                client.answer(client.door.execute(client.history[-1]["content"][-1]))
                assert "Snipped" in client.history[-1]["content"][0]["content"]
        client.ask()
        assert snipped and not any(name in client.sent.text for name in snipped)
        assert not client.fake.rejections and client.session.history() == client.history


def test_a_full_disk_keeps_old_cuts_makes_no_new_one_and_catches_up(tmp_path):
    with client_through(Process, tmp_path) as client:
        client.explore("a", "b")
        client.snip("END-a")
        client.read("c")
        client.snip("END-b")
        room = (tmp_path / "talk.jsonl").stat().st_size + 100
        resource.prlimit(client.door.process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        client.read("d")
        assert "BEGIN-a" in client.use("recall", query="BEGIN-a")
        assert "Nothing was snipped" in client.snip("END-d")
        assert "BEGIN-b" in client.sent.text and len(client.session.boundaries()) == 1
        assert len(client.door.warnings) == 1 and cuts_in(client.fake.turns) == [3]

        resource.prlimit(client.door.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        client.ask()
        assert "BEGIN-b" not in client.sent.text and not client.fake.rejections
        assert client.session.history() == client.history


def test_a_read_only_folder_keeps_old_cuts_and_warns_once(client, monkeypatch):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    real_open = os.open

    def read_only(path, flags, *more, **options):
        # File modes do not hold root back, so the refusal comes from here.
        if flags & (os.O_WRONLY | os.O_RDWR) and str(path).startswith(client.door.store):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real_open(path, flags, *more, **options)

    monkeypatch.setattr(os, "open", read_only)
    for _ in range(2):
        client.door.restart()
        client.read("d")
        client.read("e")
        (warning,) = client.door.warnings
        assert "Read-only file system" in warning and "BEGIN-a" not in client.sent.text
    assert not client.fake.rejections


def test_a_log_folder_that_cannot_be_made_does_not_stop_the_conversation(tmp_path):
    (tmp_path / "file").touch()
    with client_through(Proxied, tmp_path / "file" / "logs") as client:
        client.explore("a", "b")
        assert "Nothing was snipped" in client.snip("END-a")
        client.ask()
        assert len(client.door.warnings) == 1 and not client.fake.rejections


def test_two_proxies_on_one_log_send_the_same_bytes(tmp_path):
    fake = Anthropic()
    with (
        contextlib.closing(Process(fake, str(tmp_path))) as one,
        contextlib.closing(Process(fake, str(tmp_path))) as two,
    ):
        client = Client(one)
        client.explore("a", "b")
        (block,) = client.ask(think(), lambda request: call("snip", message_ids=[request.tag_of("END-a")]))
        client.answer(two.execute(block))
        racers = [threading.Thread(target=door.send, args=[client.body()]) for door in (one, two)]
        [racer.start() for racer in racers]
        [racer.join() for racer in racers]
        assert fake.requests[-1].raw == fake.requests[-2].raw and "BEGIN-a" not in fake.last.text
        for name, client.door in zip("cdef", [two, one] * 2, strict=True):
            client.read(name)
        assert cuts_in(fake.turns) == [3] and not fake.rejections
        assert [line.get("subtype") for line in one.session.log()].count("snip_boundary") == 1


def test_two_processes_writing_at_once_lose_no_line(tmp_path):
    program = (
        "import sys, ctxsnip; session = ctxsnip.Session('talk', store=sys.argv[1])\n"
        "for n in range(150): session.prepare(messages=[{'role': 'user', 'content': f'{sys.argv[2]}{n} ' * 2000}])"
    )
    writers = [subprocess.Popen([sys.executable, "-c", program, tmp_path, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    said = {
        line["message"]["content"].split()[0]
        for line in Session.resume("talk", store=tmp_path).log()
        if "message" in line
    }
    assert len(said) == 300


def test_a_stream_that_drops_midway_looks_broken_and_the_part_that_came_can_be_used(client):
    client.explore("a", "b")
    client.snip("END-a")
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        streamed(client, think(), say("Half an ans"), drop(after=-3)).getresponse().read()
    client.history.append({"role": "assistant", "content": client.sent.reply["content"]})
    client.type("Go on.")
    client.ask()
    assert client.sent.messages[-2]["content"][0]["type"] == "thinking"
    assert cuts_in(client.fake.turns) == [3] and not client.fake.rejections


def test_an_upstream_that_closes_before_answering_gives_a_retryable_error(client):
    client.explore("a")
    with pytest.raises(Rejected, match="closed the connection") as refused:
        client.ask(drop())
    client.ask()
    assert refused.value.status == 502 and cuts_in(client.fake.turns) == []


def test_a_stalled_upstream_holds_up_nothing_else_and_chunks_arrive_as_they_come(client):
    client.explore("a")
    gate = stall(after=2)
    response = streamed(client, say("Slowly."), gate).getresponse()
    assert b"message_start" in response.read1()
    client.ask()
    gate.release()
    assert b"message_stop" in response.read()


@pytest.mark.parametrize("answered", [b"", b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\n:\n\r\n"])
def test_a_client_that_hangs_up_cancels_the_upstream_call(tmp_path, answered):
    with socket.create_server(("127.0.0.1", 0)) as upstream:
        address = f"http://127.0.0.1:{upstream.getsockname()[1]}"
        # Told the window, the proxy does not ask for it, so the first connection is the call.
        with serve_command("--upstream", address, "--store", str(tmp_path), "--window", "200000") as (_, url):
            connection = http.client.HTTPConnection(url.removeprefix("http://"))
            body = {"tools": mcp_tools(url), "messages": [{"role": "user", "content": "Hello."}]}
            connection.request("POST", "/v1/messages", json.dumps(body))
            with upstream.accept()[0] as call_made:
                call_made.settimeout(30)
                assert call_made.recv(1)
                call_made.sendall(answered)
                if answered:
                    connection.getresponse().close()
                connection.close()
                while call_made.recv(65536):
                    pass


@pytest.mark.parametrize("after", [0, 2])
def test_a_response_may_take_a_quarter_of_an_hour(client, monkeypatch, after):
    client.explore("a")
    gate, real = stall(after), time.monotonic
    connection = streamed(client, say("At last."), gate)
    assert gate.reached.wait(30)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: real() + 16 * 60)
        # This wakes the event loop, which then fires every timer that has come due.
        assert post(client.door.url, "/ctxsnip/health", None, method="GET")[0] == 200
        gate.release()
        assert b"message_stop" in connection.getresponse().read()
    assert "At last." in str(client.session.history()[-1])


def test_a_clock_that_jumps_either_way_forgets_no_cut(tmp_path, monkeypatch):
    real = time.time
    with client_through(Proxied, tmp_path, Anthropic(clock=real), auto=True) as client:
        client.lifetime = "5m"
        client.explore("a", "b")
        for name, jump in zip("bcde", (-86_400 * 400, 86_400 * 4000, 0, -3600), strict=True):
            (block,) = client.ask(
                lambda request, n=name: call("snip", message_ids=[request.tag_of(f"END-{n}")], force=True)
            )
            monkeypatch.setattr(time, "time", lambda jump=jump: real() + jump)
            client.answer(client.door.execute(block))
            client.read(chr(ord(name) + 1))
        view = plain(client.session.model_view())
        client.door.restart()
        assert plain(client.session.model_view()) == view
        assert not any(f"BEGIN-{name}" in client.sent.text for name in "bcde")
        assert not client.fake.rejections and not client.door.warnings


def test_a_bug_in_the_policy_keeps_known_cuts_and_is_told_once(tmp_path, monkeypatch):
    with client_through(Proxied, tmp_path, auto=True) as client:
        client.explore("a", "b")
        client.snip("END-a", force=True)
        client.read("c")
        monkeypatch.setattr("ctxsnip.policy.default.DefaultPolicy.cut", lambda *_: 1 / 0)
        client.read("d")
        client.read("e")
        assert cuts_in(client.fake.turns) == [3] and len(client.door.warnings) == 1


def test_a_busy_port_is_a_clear_error():
    with serve(Anthropic()) as busy:
        done = subprocess.run(
            [sys.executable, "-m", "ctxsnip", "serve", "--port", str(busy.port)], capture_output=True, text=True
        )
    assert done.returncode == 1 and "already in use" in done.stderr and "Traceback" not in done.stderr
