"""Logs as people really save them, and logs that are damaged."""

import json

import pytest

from ctxsnip import CtxsnipError, DamagedLog, Session
from tests.harness import Library, Proxied, client_through


@pytest.fixture
def log(tmp_path):
    with client_through(Library, tmp_path) as client:
        client.explore("a", "b")
        client.snip("END-a")
        client.read("c")
        return client, tmp_path / "talk.jsonl"


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data.rstrip(),
        lambda data: data + b'{"type":"user","uuid":"torn \xe6\x97',
        lambda data: b"".join(
            json.dumps(json.loads(line), sort_keys=True).encode() + b"\n" for line in data.splitlines()
        ),
    ],
    ids=["crlf", "bom", "blank lines", "no last line end", "torn", "reformatted"],
)
def test_a_log_saved_another_way_gives_the_same_views_and_goes_on(log, save):
    client, path = log
    views = client.session.model_view(), client.session.history()
    path.write_bytes(save(path.read_bytes()))
    client.door.restart()
    assert (client.session.model_view(), client.session.history()) == views
    client.read("d")
    client.door.restart()
    client.ask()
    assert "BEGIN-a" not in client.sent.text and not client.fake.rejections
    assert client.session.history() == client.history and not client.session.warnings


def test_a_log_opens_by_its_file_under_any_name(log, tmp_path):
    client, path = log
    copy = tmp_path / "my copy (1).jsonl"
    copy.write_bytes(path.read_bytes())
    assert Session.resume(copy).model_view() == client.session.model_view()


def test_resuming_what_does_not_exist_is_an_error(tmp_path):
    with pytest.raises(CtxsnipError, match="no log"):
        Session.resume("nothing", store=tmp_path)


def damage(path, line, replacement):
    lines = path.read_bytes().splitlines(keepends=True)
    lines[line - 1] = replacement + b"\n"
    path.write_bytes(b"".join(lines))
    return path.read_bytes()


@pytest.mark.parametrize("replacement", [b"garbage", b"[1]", b'{"type":"user"}', b"\x00\x00\xff", b"[" * 100_000])
def test_other_damage_is_reported_with_file_and_line_and_left_alone(log, replacement):
    _, path = log
    damaged = damage(path, 4, replacement)
    with pytest.raises(DamagedLog, match=r"talk\.jsonl: line 4 "):
        Session.resume(path)
    assert path.read_bytes() == damaged


def test_a_log_in_a_newer_format_is_refused(log):
    _, path = log
    path.write_bytes(path.read_bytes().replace(b'"version":1', b'"version":2', 1))
    with pytest.raises(DamagedLog, match="newer ctxsnip"):
        Session.resume(path)


@pytest.mark.parametrize("line", [1, 2, 4, 6, 7])
def test_behind_the_proxy_a_damaged_log_keeps_its_cuts_and_warns_once(tmp_path, line):
    with client_through(Proxied, tmp_path) as client:
        client.explore("a", "b")
        client.snip("END-a")
        client.read("c")
        damaged = damage(tmp_path / "talk.jsonl", line, b"garbage")
        client.door.restart()
        assert "Nothing was snipped" in client.snip("END-b")
        client.read("d")
        (warning,) = client.door.warnings
        assert f"line {line} " in warning and (tmp_path / "talk.jsonl").read_bytes() == damaged
        assert "BEGIN-a" not in client.sent.text and not client.fake.rejections
