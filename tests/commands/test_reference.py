"""Help, and the page that is made of it."""

import runpy
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from ctxsnip.cli.main import COMMANDS, main

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_whose_flags_exist(name):
    command = main.get_command(None, name)
    lines = (line.partition("ctxsnip ")[2] for line in (command.epilog or "").splitlines() if "  #" not in line[:3])
    own = [words[1:] for words in (shlex.split(line, comments=True) for line in lines) if words[:1] == [name]]
    assert own
    for words in own:
        top = click.Context(main, **main.context_settings)
        command.make_parser(click.Context(command, top, **command.context_settings)).parse_args(words)


def test_the_list_of_commands_has_whole_sentences():
    assert "..." not in CliRunner().invoke(main, ["--help"]).output.partition("Commands:")[2]


def test_the_reference_is_not_stale():
    written = runpy.run_path(str(ROOT / "scripts/reference.py"))["page"]()
    stored = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert stored.split() == written.split(), "Run: python scripts/reference.py"
