"""What only the PostgreSQL store has to deal with."""

import os
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctxsnip import CtxsnipError
from ctxsnip.core.errors import StoreUnavailable
from ctxsnip.store.opening import open_store
from tests.postgres.link import Link
from tests.postgres.server import PASSWORD

A, B = b'{"a":1}\n', b'{"b":2}\n'


@pytest.fixture
def link(postgres, postgres_store):
    with Link(postgres, postgres_store) as opened:
        yield opened


def told(raised):
    return "".join(traceback.format_exception(raised.value.with_traceback(None)))


def test_replicas_that_start_together_make_the_tables_once(postgres, postgres_store):
    stores = [open_store(f"{postgres_store}&application_name={number}") for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: stores[number].append(f"k{number}", [A], 0), range(8)))
    assert len(stores[0].listing()) == 8
    assert postgres.run("SELECT version FROM ctxsnip_schema", postgres_store) == [(1,)]


def test_tables_of_a_newer_version_are_left_alone(postgres, postgres_store):
    open_store(postgres_store).append("k", [A], 0)
    postgres.run("INSERT INTO ctxsnip_schema VALUES (99)", postgres_store)
    with pytest.raises(StoreUnavailable, match="version 99, which needs a newer ctxsnip"):
        open_store(f"{postgres_store}&application_name=older").append("k", [B], len(A))
    assert postgres.run("SELECT count(*) FROM ctxsnip_lines", postgres_store) == [(1,)]


def test_existing_tables_need_no_right_to_create(postgres, postgres_store):
    open_store(postgres_store).listing()
    [(schema,)] = postgres.run("SELECT current_schema()", postgres_store)
    postgres.run(
        f"CREATE ROLE modest LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA {schema} TO modest;"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO modest"
    )
    logs = open_store(postgres_store.replace("//ctxsnip:", "//modest:"))
    logs.append("k", [A], 0)
    assert list(logs.read("k")) == [A]


def test_the_first_use_after_a_crash_works_and_finds_everything(postgres, postgres_store):
    logs = open_store(postgres_store)
    logs.append("k", [A], 0)
    postgres.stop(crash=True)
    postgres.start()
    logs.append("k", [B], len(A))
    assert list(logs.read("k")) == [A, B]


@pytest.mark.parametrize("before", [[], [A]])
def test_an_append_whose_answer_is_lost_is_stored_once(link, before):
    logs = open_store(link.url)
    logs.append("k", before, 0)
    link.lose_answer_to(B)
    assert logs.append("k", [B], len(b"".join(before))) == len(b"".join(before))
    assert logs.is_unsettled
    assert list(logs.read("k")) == [*before, B]


def test_a_database_that_hangs_is_given_up_on_and_taken_back(link, monkeypatch):
    monkeypatch.setattr("ctxsnip.store.postgres.database._TIMEOUT_SECONDS", 1.1)
    monkeypatch.setattr("ctxsnip.store.postgres.database._REST_SECONDS", 0)
    logs = open_store(link.url)
    logs.append("k", [A], 0)
    link.state = "silent"
    with pytest.raises(StoreUnavailable, match="does not answer"):
        list(logs.read("k"))
    link.state = "up"
    assert list(logs.read("k")) == [A]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_leaves_its_parents_connection_alone(postgres, postgres_store):
    logs = open_store(f"{postgres_store}&application_name=forking")
    logs.append("k", [A], 0)
    if (child := os.fork()) == 0:
        try:
            logs.append("k", [B], len(A))
            os._exit(len(postgres.run("SELECT pid FROM pg_stat_activity WHERE application_name = 'forking'")))
        finally:
            os._exit(99)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert list(logs.read("k")) == [A, B]


def test_a_wrong_password_is_named_but_not_shown(postgres_store):
    logs = open_store(postgres_store.replace(PASSWORD, "hunter2"))
    with pytest.raises(StoreUnavailable, match="password authentication failed") as raised:
        logs.listing()
    assert "hunter2" not in told(raised) + logs.where("k") + repr(logs)


@pytest.mark.parametrize(
    "spec",
    [
        "postgresql://me:hunter2%zz@127.0.0.1/db",
        "postgresql://me:a@hunter2@127.0.0.1/db",
        "postgresql://me:@hunter2@127.0.0.1/db",
        "postgresql://me:hunter2/b@127.0.0.1/db",
        "postgresql://me:12/hunter2@127.0.0.1/db",
        "postgresql://me:hunter2@[::1/db",
        "postgresql://127.0.0.1/db?passwrd=hunter2",
        "postgresql:/me:hunter2@127.0.0.1/db",
        "mysql://me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_an_address_that_cannot_be_read_is_refused_without_quoting_it(spec):
    with pytest.raises(CtxsnipError, match="postgresql://") as raised:
        open_store(spec)
    assert "hunter2" not in told(raised)


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg"])
def test_other_spellings_of_the_url_reach_the_same_store(postgres_store, scheme):
    open_store(postgres_store.replace("postgresql", scheme, 1) + "\n").append("k", [A], 0)
    assert list(open_store(postgres_store).read("k")) == [A]


def test_without_the_driver_the_command_says_how_to_install_it():
    code = "import sys; sys.modules['psycopg'] = None; from ctxsnip.cli.main import main; main()"
    command = [sys.executable, "-c", code, "serve", "--store", "postgresql:///db"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 1
    assert ran.stderr == "Error: A PostgreSQL store needs its driver: pip install 'ctxsnip[postgres]'\n"
