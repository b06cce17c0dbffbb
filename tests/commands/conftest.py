import json

import pytest
from click.testing import CliRunner

from ctxsnip.cli.main import main
from tests.harness import Library, client_through


class Commands:
    """Runs `ctxsnip ...` on one store. A crash is raised, and a refusal must be expected."""

    def __init__(self, store):
        self.store = str(store)

    def run(self, command, *arguments, status=0, **more):
        words = [command, "--store", self.store, *map(str, arguments)]
        result = CliRunner().invoke(main, words, catch_exceptions=False, **more)
        assert result.exit_code == status, result.output
        return result

    def __call__(self, *arguments, **more):
        return self.run(*arguments, **more).output

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def id_of(self, needle, *conversation):
        messages = self.json("show", *conversation)["messages"]
        return next(each["id"] for each in messages if needle in json.dumps(each["message"]))


@pytest.fixture
def cli(tmp_path):
    return Commands(tmp_path / "store")


@pytest.fixture
def talk(cli):
    """A conversation named "talk", in which the model has snipped b and c out of a, b, c and d."""
    with client_through(Library, cli.store, client="claude", project="/src/shop") as client:
        client.head["model"] = "claude-opus-4-5"
        client.explore("a", "b", "c", "d")
        client.snip("BEGIN-b", "BEGIN-c")
        client.ask("The port is wrong.")
        yield client
