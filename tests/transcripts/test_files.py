import json
import lzma
from codecs import BOM_UTF8

import pytest

from ctxsnip.core.errors import CtxsnipError, DamagedLog
from ctxsnip.transcripts import lines
from ctxsnip.transcripts.detect import read_transcript
from tests.transcripts.builders import Claude, Codex, wire, worked

BODY = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
AS_SAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: BOM_UTF8 + data,
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n\r\n"),
    "no last newline": bytes.rstrip,
    "xz": lzma.compress,
}


def read(folder, data):
    (folder / "no-telling-name").write_bytes(data)
    return read_transcript(folder / "no-telling-name")


def content(transcript):
    return [[(m.uuid, m.payload) for m in stretch.messages] for stretch in transcript.stretches], transcript.problems


@pytest.mark.parametrize("change", AS_SAVED)
@pytest.mark.parametrize(
    "data",
    [worked(Claude()).dump(), worked(Codex()).dump(), json.dumps(BODY, indent=2).encode()],
    ids=["claude-code", "codex", "body"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, data, change):
    assert content(read(tmp_path, AS_SAVED[change](data))) == content(read(tmp_path, data))


@pytest.mark.parametrize("client", [Claude, Codex])
@pytest.mark.parametrize("torn", [b'{"type":"user","mess', '{"type":"user","text":"é'.encode()[:-1]])
def test_a_torn_last_line_is_passed_over(tmp_path, client, torn):
    data = worked(client()).dump()

    assert content(read(tmp_path, data + torn)) == content(read(tmp_path, data))


@pytest.mark.parametrize("client", [Claude, Codex])
@pytest.mark.parametrize("damage", [b"{oops", b"[1]", b"\xff\xfe", b'{"a":' * 100_000], ids=lambda damage: damage[:5])
def test_damage_is_reported_by_line_and_the_rest_is_read(tmp_path, client, damage):
    clean = worked(client()).dump().splitlines()

    transcript = read(tmp_path, b"\n".join([*clean[:3], damage, *clean[3:]]))

    assert content(transcript)[0] == content(read(tmp_path, b"\n".join(clean)))[0]
    assert [problem[:17] for problem in transcript.problems] == ["line 4 is damaged"]


@pytest.mark.parametrize("client", [Claude, Codex])
def test_half_a_surrogate_pair_is_kept(tmp_path, client):
    saved = client()
    saved.typed("cut \ud83d")

    transcript = read(tmp_path, saved.dump())

    assert wire(transcript.stretches[0])[0]["content"][0]["text"] == "cut \ud83d"


def test_a_saved_body_gives_its_messages_and_its_other_fields(tmp_path):
    transcript = read(tmp_path, json.dumps(BODY).encode())

    assert (transcript.dialect, transcript.head, transcript.model) == ("chat", {"model": "gpt-4o"}, "gpt-4o")
    assert wire(transcript.stretches[0]) == BODY["messages"]
    assert read(tmp_path, json.dumps(BODY | {"system": "Be brief."}).encode()).dialect == "anthropic"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"Dear diary", "not a Claude Code transcript"),
        (b'{"name": "package.json"}', "not a Claude Code transcript"),
        (b'{"type":"summary","summary":"x"}\n', "no messages"),
        (b'{"messages": [{"role": "user"}, 7]}', "message 2 has no role"),
        (worked(Claude()).dump().decode().encode("utf-16"), "UTF-8"),
        (lzma.compress(worked(Claude()).dump())[:-40], "xz data is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_with_the_cause(tmp_path, data, cause):
    with pytest.raises(CtxsnipError, match=cause):
        read(tmp_path, data)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CtxsnipError, match=r"gone\.jsonl: No such file"):
        read_transcript(tmp_path / "gone.jsonl")


@pytest.mark.parametrize(
    ("filler", "limit"), [(b"0", "longer than"), (b"\n", "lines"), (b" " * 999 + b"\n", "larger than")], ids=range(3)
)
def test_an_xz_bomb_is_refused_at_a_limit(tmp_path, monkeypatch, filler, limit):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1 << 20)
    monkeypatch.setattr(lines, "MAX_LINES", 10_000)

    with pytest.raises(DamagedLog, match=limit):
        read(tmp_path, lzma.compress(filler * (8_000_000 // len(filler)), preset=1))
