"""The command group. A command's module is imported only when it runs, so that start-up stays quick."""

import atexit
import gc
from importlib import import_module

import click

from ctxsnip.cli.terminal import examples
from ctxsnip.core.errors import CtxsnipError

# By module: each command is the function of its name there.
_MODULES = {
    "replay": "replay demo",
    "serve": "run serve",
    "enable": "enable disable",
    "config": "config",
    "doctor": "doctor",
    "sessions": "sessions forget",
    "show": "show recall ui",
    "snip": "snip cuts undo pin pause resume",
    "stats": "status stats",
}
COMMANDS = {name: module for module, names in _MODULES.items() for name in names.split()}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"ctxsnip.cli.{COMMANDS[cmd_name]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """click would cut each summary off at the end of its line."""
        commands = filter(None, (self.get_command(ctx, name) for name in COMMANDS))
        with formatter.section("Commands"):
            formatter.write_dl([(str(each.name), each.get_short_help_str(limit=200)) for each in commands])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except CtxsnipError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:  # click ends quietly, as `| head` expects
            raise
        except OSError as error:
            raise click.ClickException(
                ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
            ) from error


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=examples(
        ("ctxsnip run claude", "start Claude Code through ctxsnip"),
        ("ctxsnip cuts", "see what has been cut"),
        ('eval "$(_CTXSNIP_COMPLETE=bash_source ctxsnip)"', "complete commands and ids in bash (or zsh_source in zsh)"),
    ),
)
@click.version_option(package_name="ctxsnip")
def main() -> None:
    """Cut the noise out of the middle of a long agent conversation, with no summary."""
    # The last collection would only walk a heap that is about to go.
    atexit.register(gc.freeze)
