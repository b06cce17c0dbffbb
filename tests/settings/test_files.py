"""Settings files, variables and flags, as `ctxsnip config` shows them and a running proxy takes them up."""

import json
import os
import time

import pytest
from click.testing import CliRunner

from ctxsnip.cli.main import main
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from ctxsnip.settings.current import Settings
from tests.fakes import Anthropic
from tests.harness import Client, Library, Proxied, client_through, log

OWN = """\
# Mine.
cutting = "careful"
budget = 150_000
keep_files = [
  "docs/*.md",  # ]
  "*.prisma",
]

[tool_kinds]
"search_*" = "read"

[models."qwen*"]
window = 32_000
prices = { input = 0.2, output = 0.6 }
"""


class Files:
    def __init__(self, home, project):
        self.own, self.project, self.folder = home / "config.toml", project / ".ctxsnip.toml", project

    def run(self, *words, status=0, **env):
        result = CliRunner().invoke(main, words, env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def shown(self, *flags, **env):
        rows = json.loads(self.run("config", "--json", *flags, **env))["settings"]
        return [(".".join(row["key"]), row["value"], row["from"]) for row in rows if row["from"] != "default"]


@pytest.fixture
def files(ctxsnip_home, tmp_path, monkeypatch):
    (tmp_path / "shop/.git").mkdir(parents=True)
    (tmp_path / "shop/src").mkdir()
    monkeypatch.chdir(tmp_path / "shop/src")
    return Files(ctxsnip_home, tmp_path / "shop")


def test_flags_count_over_variables_over_the_project_over_the_user(files):
    files.own.write_text('cutting = "careful"\nbudget = 100_000\nwindow = 500_000\nshadow = true\nauto = false\n')
    files.project.write_text('cutting = "lean"\nbudget = 110_000\nwindow = 400_000\n')
    assert files.shown("--budget", "130k", "--no-shadow", CTXSNIP_BUDGET="120k", CTXSNIP_CUTTING="balanced") == [
        ("auto", False, f"{files.own}, line 5"),
        ("cutting", "balanced", "CTXSNIP_CUTTING"),
        ("budget", 130_000, "--budget"),
        ("shadow", False, "--no-shadow"),
        ("window", 400_000, f"{files.project}, line 3"),
    ]


def test_a_variable_adds_to_its_flag_and_is_named_when_it_is_wrong(files):
    flags = ("--keep-file=a", "--price=input=1")
    assert files.shown(*flags, CTXSNIP_KEEP_FILES="b", CTXSNIP_PRICES="input=2,output=3") == [
        ("keep_files", ["a"], "--keep-file"),
        ("keep_files", ["b"], "CTXSNIP_KEEP_FILES"),
        ("prices.input", 1, "--price"),
        ("prices.output", 3, "CTXSNIP_PRICES"),
    ]
    assert "CTXSNIP_BUDGET" in files.run("config", status=2, CTXSNIP_BUDGET="much")


def test_lists_and_tables_add_up(files):
    files.own.write_text(OWN)
    files.project.write_text('keep_files = "SPEC"\ntool_kinds."search_*" = "keep"\nmodels."qwen*".prices.input = 1\n')
    assert files.shown(CTXSNIP_KEEP_FILES="my notes.txt, b")[2:] == [
        ("tool_kinds.search_*", "keep", f"{files.project}, line 2"),
        ("keep_files", ["my notes.txt", "b"], "CTXSNIP_KEEP_FILES"),
        ("keep_files", ["SPEC"], f"{files.project}, line 1"),
        ("keep_files", ["docs/*.md", "*.prisma"], f"{files.own}, line 4"),
        ("models.qwen*.prices.input", 1, f"{files.project}, line 3"),
        ("models.qwen*.window", 32_000, f"{files.own}, line 13"),
        ("models.qwen*.prices.output", 0.6, f"{files.own}, line 14"),
    ]
    options = Settings([], os.environ).options(os.getcwd())
    assert options.keep_files == ("SPEC", "docs/*.md", "*.prisma")
    assert options.for_model("qwen3").prices == {"input": 1, "output": 0.6} and not options.for_model("gpt").window


def test_what_config_prints_is_a_settings_file(files):
    files.own.write_text(OWN)
    before = [row[:2] for row in files.shown()]
    files.own.write_text(files.run("config").split("\n\n", 1)[1])
    assert [row[:2] for row in files.shown() if row[:2] in before] == before


@pytest.mark.parametrize("saved", [lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n"), str.rstrip])
def test_a_file_as_people_save_it(files, saved):
    files.own.write_text(OWN)
    clean = files.shown()
    files.own.write_bytes(saved(OWN).encode())
    assert files.shown() == clean


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("budget =", "budgte =", "line 3: `budgte` is not a setting. Did you mean `budget`?"),
        ("150_000", '"lots"', "line 3: `budget` must be a number of tokens"),
        ("32_000", "200", "line 13: `models.qwen*.window` must be a number of tokens, at least 1,000"),
        ('"qwen*"', "gpt-5.1", 'line 12: `models.gpt-5.1` has a dot, so put it in quotes: models."gpt-5.1"'),
        ("150_000", "9" * 5000, "is not TOML"),
        ("150_000", "8" * 500, "is not TOML"),
        ('"careful"', '"carefull"', "line 2: `cutting` must be lean, balanced or careful"),
        ('"*.prisma"', "7", "line 4: `keep_files` must be a list of texts"),
        ('"read"', '"look"', "line 10: `tool_kinds.search_*` must be read, write or keep"),
        ("window", "size", "line 13: `models.qwen*.size` is not a setting"),
        ("0.6", "-1", "line 14: `models.qwen*.prices.output` must be dollars"),
        ("# Mine.", "tool_output = ['(']", "line 1: `tool_output` has '(', which is no regular expression"),
        ("# Mine.", '"\\u001b[2J" = 1', "line 1: `\\x1b[2J` is not a setting"),
        ('"careful"', "careful", "is not TOML: Invalid value (at line 2"),
        ("# Mine.", "a = " + "[" * 5000, "is nested too deeply"),
        ("# Mine.", "#" * 70_000, "is larger than 64 kB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_key_or_value_is_named_with_its_line(files, old, new, said):
    files.own.write_text(OWN.replace(old, new))
    output = files.run("config", status=1)
    assert str(files.own) in output and said in output


def test_a_size_is_written_as_for_a_flag(files):
    files.own.write_text('budget = "120k"\nmodels.big.window = "1M"\n')
    assert [row[:2] for row in files.shown()] == [("budget", 120_000), ("models.big.window", 1_000_000)]


def test_a_wrong_flag_or_variable_is_named(files):
    assert "--tool-kind `a` must be read, write or keep" in files.run("config", "--tool-kind", "a=b", status=2)
    assert "CTXSNIP_BUDGET must be a number of tokens, at least" in files.run("config", status=2, CTXSNIP_BUDGET="5")


@pytest.mark.parametrize(
    "line",
    [
        'upstream = "http://x"',
        'store = "."',
        "keep_days = 1",
        "keep_megabytes = 1",
        "own_tools = true",
        "tool_output = 'a'",
    ],
)
def test_a_project_cannot_choose_where_requests_and_logs_go(files, line):
    files.project.write_text(f"auto = true\n{line}\n")
    assert f"{files.project}, line 2: `{line.split()[0]}` cannot be set by a project" in files.run("config", status=1)


def test_no_file_above_the_repository_or_outside_one_is_read(files, tmp_path, monkeypatch):
    (tmp_path / ".ctxsnip.toml").write_text("auto = false")
    assert files.shown() == []
    (tmp_path / "loose").mkdir()
    monkeypatch.chdir(tmp_path / "loose")
    assert files.shown() == []


def test_no_password_is_shown(files):
    files.own.write_text('upstream = "https://me:hunter2@gw.example/k/hunter2?key=hunter2"\n')
    output = files.run("config", "--store", "postgresql://me:hunter2@db/logs?password=hunter2")
    assert "hunter2" not in output and "https://gw.example/…" in output
    files.own.write_text('upstream = "gw.example?key=hunter2"\n')
    assert "hunter2" not in files.run("config", status=1)


def test_commands_use_the_store_that_the_file_names(files):
    with client_through(Library, files.own.parent / "elsewhere") as client:
        client.explore("a")
    files.own.write_text('store = "elsewhere"')
    assert "talk" in files.run("sessions")


class Following(Proxied):
    """A proxy that has its options from the files."""

    def restart(self):
        config = ProxyConfig.of(Settings([], os.environ), os.getcwd())
        config = ProxyConfig(
            upstream=self.upstream.url, store=self.store, settings=config.settings, project=config.project
        )
        self.proxy = self._proxy.enter_context(running(config))
        self.url = self.proxy.url


def test_a_running_proxy_takes_up_changes_and_outlives_a_bad_one(files, tmp_path):
    with client_through(Following, tmp_path / "logs", Anthropic()) as client:
        client.lifetime = "5m"
        client.type("Find the bug.")

        def work():
            for number in range(12):
                client.run("Bash", log(f"job{len(client.history)}", 9000), command=f"make {number}")
            return client.sent.usage.prompt

        files.own.write_text("shadow = true")
        assert work() > 20_000 and not client.sent.tags
        files.own.write_text("")
        files.project.write_text("budget = 15_000")
        assert work() <= 15_000
        files.project.write_text("\nbudget = true")
        assert work() <= 15_000
        files.project.unlink()
        files.own.write_text('upstream = "http://127.0.0.1:1"\nauto = false')
        assert work() > 20_000
        bad, later = client.door.warnings
        assert f"{files.project}, line 2" in bad and "what it said before holds" in bad and "next starts" in later
        assert not client.fake.rejections


def test_the_oldest_logs_go_until_the_rest_fit_but_none_of_today(files, ctxsnip_home):
    logs = {}
    for name, days in {"today": 0.5, "also-today": 0.6, "week": 7, "month": 30}.items():
        door = Library(Anthropic(), str(ctxsnip_home / "logs"))
        door.switch_to(name)
        client = Client(door)
        client.type(log(name, 400_000))
        client.ask()
        os.utime(logs.setdefault(name, door.session.location), (time.time() - days * 86400,) * 2)
    for megabytes, left in ((1.4, 3), (0.1, 2)):
        files.own.write_text(f"keep_megabytes = {megabytes}")
        with running(ProxyConfig.of(Settings([], os.environ), "")):
            deadline = time.monotonic() + 30
            while sum(map(os.path.exists, logs.values())) > left and time.monotonic() < deadline:
                time.sleep(0.01)
        assert [name for name, path in logs.items() if os.path.exists(path)] == list(logs)[:left]
