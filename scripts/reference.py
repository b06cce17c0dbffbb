"""Write docs/reference.md from each command's --help: python scripts/reference.py"""

from pathlib import Path

import click

from ctxsnip.cli.main import main

PAGE = Path(__file__).parents[1] / "docs/reference.md"
_WIDTH = 120
_OPENING = """# Command reference

This is what `--help` prints for each command. [See and overrule cuts](commands.md) is the guide.

<!-- Do not edit. `python scripts/reference.py` writes this page. -->
"""


def page() -> str:
    top = click.Context(main, info_name="ctxsnip", terminal_width=_WIDTH, **main.context_settings)
    contexts = [top]
    for name in main.list_commands(top):
        if (command := main.get_command(top, name)) and not command.hidden:
            contexts.append(click.Context(command, top, name, **command.context_settings))
    return _OPENING + "".join(f"\n## {each.command_path}\n\n```text\n{each.get_help()}\n```\n" for each in contexts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
