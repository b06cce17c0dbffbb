"""What every store promises."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import pytest

from ctxsnip import Session
from ctxsnip.store.base import Conflict, LogGone
from ctxsnip.store.opening import open_store
from examples.sqlite_store import SqliteStore

A, B, C = b'{"a":1}\n', b'{"b":"two"}\n', b'{"c":[3]}\n'


@pytest.fixture(params=["memory", "files", "postgres", "example"])
def logs(request, tmp_path):
    if request.param == "example":
        return SqliteStore(tmp_path / "logs.db")
    spec = {"memory": ":memory:", "files": tmp_path}.get(request.param)
    return open_store(spec or request.getfixturevalue("postgres_store"))


def test_a_log_that_was_never_written_is_empty(logs):
    assert (list(logs.read("k")), logs.listing(), logs.labelled("l")) == ([], [], [])


def test_lines_come_back_from_any_version(logs):
    assert logs.append("k", [A, B], 0) == 0
    assert logs.append("k", [C], len(A + B), durable=True) == len(A + B)
    assert list(logs.read("k")) == [A, B, C]
    assert list(logs.read("k", len(A))) == [B, C]
    assert list(logs.read("k", len(A + B + C))) == []


def test_bytes_are_kept_exactly(logs):
    line = b'{"z": "\\u0000 \\ud83d %s \' \\\\x00 ' + "é😀".encode() + b'",  "a":18446744073709551617}\n'
    logs.append("k", [line], 0)
    assert list(logs.read("k")) == [line]


def test_lines_are_fetched_in_the_order_asked(logs):
    logs.append("k", [A, B, C], 0)
    first, last = (0, len(A)), (len(A + B), len(A + B + C))
    assert list(logs.fetch("k", iter([last, first, last]))) == [C, A, C]
    assert list(logs.fetch("k", [])) == []


def test_a_log_of_many_megabytes_is_read_whole(logs):
    lines = [b'"%s"\n' % (b"%d" % number * size) for number, size in enumerate([3 << 20, 5 << 20, 9, 2 << 20, 9])]
    logs.append("k", lines, 0)
    ends = [sum(map(len, lines[:count])) for count in range(6)]
    assert list(logs.read("k")) == lines
    assert list(logs.fetch("k", pairwise(ends))) == lines


@pytest.mark.parametrize("expected", [0, len(A), 999])
def test_an_append_at_another_version_changes_nothing(logs, expected):
    logs.append("k", [A, B], 0)
    with pytest.raises(Conflict):
        logs.append("k", [A if expected == 0 else B], expected)
    assert list(logs.read("k")) == [A, B]


def test_racing_writers_lose_nothing_and_never_interleave(logs):
    def write(writer):
        version = 0
        for number in range(10):
            while True:
                try:
                    logs.append("k", [b"[%d,%d]\n" % (writer, number)] * 2, version)
                    break
                except Conflict:
                    version += sum(map(len, logs.read("k", version)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    lines = list(logs.read("k"))
    assert lines[::2] == lines[1::2]
    assert sorted(lines[::2]) == [b"[%d,%d]\n" % (writer, number) for writer in range(4) for number in range(10)]


def test_a_tail_holds_whole_lines_only(logs):
    logs.append("k", [A, B, C], 0)
    assert [logs.tail("k", size) for size in (3, len(C), len(B + C) - 1, 999)] == [[], [C], [C], [A, B, C]]


def test_the_last_written_is_listed_first_and_the_last_labelled_is_found_first(logs):
    for key, version in (("one", 0), ("two", 0), ("one", len(A))):
        logs.append(key, [A], version)
        if not version:
            logs.label("l", key)
        time.sleep(0.02)  # file times are coarse
    assert [(log.key, log.size) for log in logs.listing()] == [("one", 2 * len(A)), ("two", len(A))]
    assert abs(logs.listing()[0].modified - time.time()) < 600
    assert logs.labelled("l") == ["two", "one"]


def test_a_deleted_log_is_gone_for_its_readers_and_can_start_again(logs):
    for key in ("k", "other"):
        logs.append(key, [A, B], 0)
        logs.label("l", key)
    reader = logs.log("k")
    assert list(reader.read(0)) == [A, B]
    logs.delete("k")
    logs.delete("never written")
    assert ([log.key for log in logs.listing()], logs.labelled("l")) == (["other"], ["other"])
    with pytest.raises(LogGone):
        list(reader.read(len(A + B)))
    if not isinstance(logs, SqliteStore):  # a store of one's own may leave this to `Log`
        with pytest.raises(LogGone):
            list(logs.read("k", len(A)))
    with pytest.raises(Conflict):
        logs.append("k", [C], len(A + B))
    logs.append("k", [C], 0)
    assert list(logs.read("k")) == [C]


@pytest.mark.parametrize("met_by", ["reading", "writing"])
@pytest.mark.parametrize("anew", [[], [A], [C, B], [A, B.upper()], [A, B.upper(), C], [B, B, B]])
def test_a_log_that_has_grown_again_is_not_taken_for_the_old_one(logs, anew, met_by):
    log, version = logs.log("k"), len(A + B)
    (log.append if met_by == "writing" else partial(logs.append, "k"))([A, B], 0)
    assert met_by == "writing" or list(log.read(0)) == [A, B]
    logs.delete("k")
    if anew:
        logs.append("k", anew, 0)
    for use in (lambda: log.read(version), lambda: log.fetch([(0, len(A))]), lambda: log.append([C], version)):
        with pytest.raises(LogGone):
            list(use())
    assert list(logs.read("k")) == anew


def test_a_log_that_others_add_to_stays_the_same_log(logs):
    log = logs.log("k")
    log.append([A], 0)
    logs.append("k", [B], len(A))
    with pytest.raises(Conflict):
        log.append([C], len(A))
    assert (list(log.read(len(A))), list(log.fetch([(0, len(A))]))) == ([B], [A])
    assert log.append([C], len(A + B)) == len(A + B)


@pytest.mark.parametrize("words", ["B.", "Bbb.", "Bbb and much more."], ids=["shorter", "as long", "longer"])
def test_a_session_follows_a_log_that_was_forgotten_and_begun_again(logs, words):
    def said(text):
        return [{"role": "user", "content": text}]

    first = Session("k", store=logs, clock=lambda: 1e9)
    first.prepare(messages=said("Aaa."))
    logs.delete("k")
    Session("k", store=logs, clock=lambda: 1e9).prepare(messages=said(words))
    assert first.history() == said(words)
    first.prepare(messages=said("Ccc."))
    assert Session.resume("k", store=logs).history() == said("Ccc.") and not first.warnings


@pytest.mark.parametrize("logs", ["memory", "files", "postgres"], indirect=True)
def test_tenants_share_nothing(logs):
    ann, bob = logs.scoped("ann"), logs.scoped("bob")
    ann.append("k", [A], 0)
    ann.label("l", "k")
    for other in (bob, logs, logs.scoped("../ann"), logs.scoped("")):
        assert (list(other.read("k")), other.listing(), other.labelled("l")) == ([], [], [])
        other.delete("k")
    bob.append("k", [B], 0)
    assert list(logs.scoped("ann").read("k")) == [A]
    assert (ann.labelled("l"), list(bob.fetch("k", [(0, len(B))])), bob.tail("k", 99)) == (["k"], [B], [B])
    assert set(logs.tenants()) == {"ann", "bob"}
