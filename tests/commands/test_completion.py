"""The Tab key, in a real bash."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.shell_completion import BashComplete

from ctxsnip.cli.main import main


def offered(line):
    *words, start = line.split(" ")
    items = BashComplete(main, {}, "ctxsnip", "_CTXSNIP_COMPLETE").get_completions(words, start)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in items]


@pytest.fixture(autouse=True)
def _store(cli, monkeypatch):
    monkeypatch.setenv("CTXSNIP_STORE", cli.store)


def test_each_command_offers_the_ids_that_it_takes(cli, talk, monkeypatch):
    kept, removed, cut = cli.id_of("BEGIN-a"), cli.id_of("BEGIN-b"), cli.json("cuts")["cuts"][0]["id"]
    assert offered("show t") == offered("pause ") == offered("doctor --why t") == ["talk"]
    assert offered("undo ") == ["talk", cut] and offered("undo talk ") == [cut]
    for line in ("snip ", "snip talk ", "snip --from ", f"snip talk --from {kept} --to ", f"snip {kept} "):
        assert kept in offered(line) and removed not in offered(line)
    assert offered(f"pin {removed[:5]}") == offered(f"recall talk {removed[:5]}") == [removed]
    assert offered("pin docs/") == offered("show sess") == ["<file>"]

    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "another")
    assert offered("undo ") == ["talk"] and kept in offered("snip talk --from ")
    monkeypatch.delenv("CTXSNIP_STORE")
    assert offered("undo ") == ["<file>"] and offered(f"undo --store {cli.store} talk ") == [cut]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_documented_line_completes_in_bash(cli, talk):
    line = 'eval "$(_CTXSNIP_COMPLETE=bash_source ctxsnip)"'
    assert line in (Path(__file__).parents[2] / "docs/commands.md").read_text()
    script = f"""{line}
        COMP_WORDS=(ctxsnip undo talk ""); COMP_CWORD=3
        _ctxsnip_completion ctxsnip
        echo "${{COMPREPLY[@]}}" """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [cli.json("cuts")["cuts"][0]["id"]]
