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


@pytest.mark.parametrize("budget", [["--auto", "--budget", 30_000], ["--budget", "30k"], ["--auto", "30,000"]])
def test_snip_to_a_budget_reports_the_counts(cli, tmp_path, budget):
    long = worked(Claude(), [f"step{number}" for number in range(30)]).save(tmp_path / "long")
    found = cli.json("snip", long, *budget, "-o", tmp_path)
    assert found["tokens_after"] <= 30_000 < found["tokens_before"]
    assert len(cli.json("show", found["path"])["messages"]) == found["messages_after"]
    assert "--resume" in shlex.split(found["resume"])


def test_an_output_that_ends_in_a_slash_is_a_folder(cli, saved, tmp_path):
    found = cli.json("snip", saved, cli.id_of("beta line 1", saved), "-o", f"{tmp_path}/new/")
    assert Path(found["path"]).parent == tmp_path / "new"


def test_a_tilde_that_names_no_user_is_part_of_the_output(cli, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("snip", saved, cli.id_of("beta line 1", saved), "-o", "~new copy.jsonl")
    assert (tmp_path / "~new copy.jsonl").exists()


def test_a_range_written_with_dots_is_not_taken_for_its_two_ends(cli, saved):
    first, last = cli.id_of("alpha line 1", saved), cli.id_of("gamma line 1", saved)
    assert f"--from {first} --to {last}" in cli("snip", saved, f"{first}..{last}", status=2)


def test_an_unknown_id_is_named_and_no_file_is_written(cli, saved):
    said = cli("snip", saved, "zzzzzz", status=1)
    assert "zzzzzz is not the id" in said
    assert "No file was written" in said
    assert "try again" not in said


def test_an_output_alone_exports_a_log(cli, talk, tmp_path):
    cli("snip", "talk", "-o", tmp_path / "new.jsonl")
    assert "BEGIN-a " in (tmp_path / "new.jsonl").read_text()
    assert "BEGIN-b " not in (tmp_path / "new.jsonl").read_text()


def test_damage_in_a_transcript_is_reported_by_line(cli, saved):
    lines = saved.read_bytes().splitlines(keepends=True)
    saved.write_bytes(b"".join([*lines[:3], b"{oops\n", *lines[3:]]))
    assert "line 4" in cli.run("show", saved).stderr


def test_no_command_changes_or_deletes_a_transcript(cli, saved):
    before = saved.read_bytes()
    for words in (["forget", saved, "--yes"], ["undo", saved], ["pin", saved, "abc"], ["status", saved]):
        assert "not one of ctxsnip's logs" in cli(*words, status=1)
    assert saved.read_bytes() == before
