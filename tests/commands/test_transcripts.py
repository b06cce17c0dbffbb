"""The commands on other programs' files."""

import shlex
from pathlib import Path

import pytest

from tests.transcripts.builders import Claude, Codex, noise, worked


@pytest.fixture(params=[Claude, Codex])
def saved(request, tmp_path, monkeypatch):
    for name in ("HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    return worked(request.param()).save(tmp_path / "saved")


def test_show_and_recall_take_a_transcript(cli, saved):
    assert "beta line 100 of the output" in cli("show", saved)
    assert "The port is wrong." in cli("show", saved, "--model-view")
    assert noise("beta") in cli("recall", saved, cli.id_of("beta line 1", saved))
    assert "gamma line 7 " in cli("recall", saved, "--query", "gamma line 7 ")


def test_snip_writes_a_new_file_and_says_how_to_resume_it(cli, saved, tmp_path):
    before, new = saved.read_bytes(), tmp_path / "new.jsonl"
    said = cli("snip", saved, cli.id_of("beta line 1", saved), "-o", new)
    assert all(words in said for words in ("Messages:", "Tokens:", "resume"))
    assert saved.read_bytes() == before
    assert "alpha line 1" in cli("show", new)
    assert "beta line 1" not in new.read_text()


def test_snip_to_a_budget_reports_the_counts(cli, tmp_path):
    long = worked(Claude(), [f"step{number}" for number in range(30)]).save(tmp_path / "long")
    found = cli.json("snip", long, "--auto", "--budget", 30_000, "-o", tmp_path)
    assert found["tokens_after"] <= 30_000 < found["tokens_before"]
    assert Path(found["path"]).exists()
    assert "--resume" in shlex.split(found["resume"])


def test_damage_in_a_transcript_is_reported_by_line(cli, saved):
    lines = saved.read_bytes().splitlines(keepends=True)
    saved.write_bytes(b"".join([*lines[:3], b"{oops\n", *lines[3:]]))
    assert "line 4" in cli.run("show", saved).stderr


def test_no_command_changes_or_deletes_a_transcript(cli, saved):
    before = saved.read_bytes()
    for words in (["forget", saved, "--yes"], ["undo", saved], ["pin", saved, "abc"], ["status", saved]):
        assert "not one of ctxsnip's logs" in cli(*words, status=1)
    assert saved.read_bytes() == before
