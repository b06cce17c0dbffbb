"""Text passes from one request to another only on proof that they are the same conversation."""

import contextlib
import json
import statistics
import time

import pytest

from tests.fakes import Clock, call, exchanges_in, say
from tests.harness import (
    ANTHROPIC,
    DIALECTS,
    RESPONSES,
    Client,
    Library,
    McpWithIds,
    McpWithoutIds,
    OwnTools,
    dialects,
    doors,
    log,
    noise,
    post,
    user,
)
from tests.harness.crowd import IDS, PLACES, SUMMARIES, Person, mingle, reads_in, secrets_in, snip_newest
from tests.harness.work import CountingStore, lines_run

unnamed = doors(McpWithIds, McpWithoutIds, OwnTools)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "time", clock := Clock())
    return clock


@pytest.fixture
def open_door(door, dialect, monkeypatch):
    """Open a door that no client names its conversation at. The provider must refuse nothing."""
    monkeypatch.delenv("NODE_EXTRA_CA_CERTS", raising=False)
    fake = dialect.fake(unique_ids=False)
    with contextlib.ExitStack() as stack:

        def open_door(store=None, **options):
            opened = door(fake, store or CountingStore(), **{"auto": False} | options)
            stack.enter_context(contextlib.closing(opened)).switch_to(None)
            return opened

        yield open_door
    assert [error.message for error in fake.rejections] == []


# Each door meets each kind of id, and so does each dialect. Hidden rounds have the most to lose, so they get all.
CROWDS = [
    pytest.param(door, dialect, ids, id=f"{door.id}-{dialect}-{ids}")
    for number, ids in enumerate(IDS)
    for door, chosen in (
        (McpWithIds, [DIALECTS[number % 3]]),
        (McpWithoutIds, [DIALECTS[(number + 1) % 3], DIALECTS[(number + 2) % 3]]),
        (OwnTools, DIALECTS),
    )
    for dialect in chosen
]


@pytest.mark.parametrize(("door", "dialect", "ids"), CROWDS)
def test_in_a_crowd_with_no_names_each_is_sent_only_their_own_text(open_door, dialect, ids):
    door = open_door()
    people = [Person(door, dialect, number, place, ids) for number, place in enumerate(PLACES * 2)]
    mingle(people, f"{door.id} {dialect} {ids}")
    assert not door.warnings


@doors(Library)
@pytest.mark.parametrize("ids", IDS)
def test_sessions_that_share_a_store_are_each_sent_only_their_own_text(open_door, dialect, ids):
    store = CountingStore()
    people = [Person(open_door(store), dialect, number, place, ids) for number, place in enumerate(PLACES * 2)]
    for number, person in enumerate(people):
        person.door.switch_to(f"user{number}")
    mingle(people, f"{dialect} {ids}")
    assert len(store.listing()) == len(people)


@doors(McpWithIds, OwnTools)
def test_a_sentence_that_looks_like_a_summary_opens_nobodys_history(open_door, dialect):
    door = open_door()
    ann = Person(door, dialect, "ann")
    ann.read_file()
    for sentence in SUMMARIES:
        ann.tell()
        bob = Person(door, dialect, "bob")
        bob.type(sentence)
        assert not secrets_in(bob.recalled("SECRET"))


@doors(McpWithIds, OwnTools)
def test_a_compaction_that_keeps_a_round_recalls_its_own_history_whoever_wrote_last(open_door, dialect):
    door = open_door()
    ann, bob = Person(door, dialect, "ann"), Person(door, dialect, "bob")
    for person in (ann, bob):
        person.read_file()
        person.fetch("terms")
        person.tell()
    for person in (ann, bob):
        person.compact(dialect.summary, *person.round(1))
        assert secrets_in(person.recalled("SECRET")) == {person.secret}


@doors(McpWithIds, OwnTools)
@pytest.mark.parametrize(
    ("call_id", "first"),
    [("call_9e107d9d372bb6826bd81d3542a419d6", True), ("turn2_step1_call0", False), ("toolCall_2_fileRead", False)],
    ids=["a hash of the call", "counted words", "camel case"],
)
def test_an_id_that_a_stranger_had_too_does_not_lead_to_their_log_after_a_restart(open_door, dialect, call_id, first):
    door = open_door()
    ann, bob = people = Person(door, dialect, "ann"), Person(door, dialect, "bob")
    for person in people:
        person.compact(f"My card is {person.secret}.")
        person.tell() if first else person.read_file()
        person.ask(call("Read", file_path="terms").with_id(call_id))
        person.answer_last_call("The terms.")
        person.tell()
    door.restart()
    ann.tell()
    bob.compact(dialect.summary, *bob.round(1))
    assert ann.secret not in bob.recalled("SECRET")


@dialects(RESPONSES)
@unnamed
def test_after_the_providers_compaction_each_recalls_their_own_history(open_door, dialect):
    door = open_door()
    people = [Person(door, dialect, name) for name in ("ann", "bob", "cat")]
    for person in people:
        person.read_file()
        person.tell()
    for person in people:
        _, answer, _ = post(door.url, "/v1/responses/compact", {"model": dialect.model, "input": person.history})
        person.compact("Hi", *json.loads(answer)["output"])
    door.restart()
    for person in people:
        assert secrets_in(person.recalled("SECRET")) == {person.secret}


@doors(McpWithoutIds)
@pytest.mark.parametrize("restarts", [False, True])
def test_an_abandoned_call_neither_answers_nor_blocks_someone_later(open_door, dialect, clock, restarts):
    door = open_door()
    ann, bob = Person(door, dialect, "ann"), Person(door, dialect, "bob")
    ann.put_away("card", ann.secret)
    ann.recall_secret()
    clock.advance(86400)
    if restarts:
        door.restart()
    # The same call, from a conversation that did not pass through the proxy.
    assert not secrets_in(door.execute(ann.waiting))
    bob.put_away("card", bob.secret)
    assert secrets_in(bob.recalled("SECRET")) == {bob.secret}


@doors(McpWithoutIds)
def test_a_call_that_was_answered_does_not_answer_the_next_to_ask(open_door, dialect):
    door = open_door()
    ann, bob = Person(door, dialect, "ann"), Person(door, dialect, "bob")
    for person in (ann, bob):
        person.put_away("card", person.secret)
        person.recall_secret()
        assert secrets_in(door.execute(person.waiting)) == {person.secret}


@doors(OwnTools)
@pytest.mark.parametrize("ids", ["random", "call_0", "padded"])
def test_people_who_differ_only_in_their_system_prompt_share_no_hidden_round(open_door, dialect, ids):
    door = open_door()
    ann, bob = (Person(door, dialect, name, "system", ids) for name in ("ann", "bob"))
    ann.respond(call("recall", query=ann.secret), say("How can I help?"))
    bob.respond(say("How can I help?"))
    for person, hidden_rounds in ((bob, 0), (ann, 1)):
        person.type("Thanks.")
        person.respond(say("Bye."))
        assert len(exchanges_in(person.sent)) == hidden_rounds


@doors(OwnTools)
@pytest.mark.parametrize("recalling", [1, 2], ids=["one recalls", "both recall"])
@pytest.mark.parametrize("together", [False, True], ids=["in two legs", "in one leg"])
def test_an_id_that_is_a_hash_of_the_call_opens_nobodys_hidden_round(open_door, dialect, recalling, together):
    door, read = open_door(), call("Read", file_path="terms").with_id("call_9e107d9d372bb6826bd81d3542a419d6")
    people = [Person(door, dialect, name, "system") for name in ("ann", "bob")]
    for number, person in enumerate(people):
        hidden = [call("recall", query=person.secret)] if number < recalling else []
        person.ask(*hidden, read) if together else person.ask(read, after=hidden)
        person.answer_last_call("The terms.")
    for number, person in enumerate(people):
        person.ask()
        assert secrets_in(person.sent) == {person.secret}
        assert len(exchanges_in(person.sent)) == 1 + (number < recalling)


@doors(OwnTools)
@pytest.mark.parametrize("ids", ["call_0", "by tool", "padded"])
def test_a_call_with_an_id_that_was_used_before_stays_the_call_that_it_was(open_door, dialect, ids):
    ann = Person(open_door(), dialect, "ann", ids=ids)
    ann.fetch("first")
    ann.fetch("second", "", call("recall", query="first"))
    ann.rewind()
    for path in ("third", "fourth"):
        ann.fetch(path)
    ann.tell()
    assert [arguments for _, arguments, _ in exchanges_in(ann.sent)] == [
        {"file_path": path} for path in ("first", "third", "fourth")
    ]


@doors(McpWithoutIds, OwnTools)
def test_a_client_that_rewrites_call_ids_keeps_its_snips_and_hidden_rounds(open_door, dialect):
    ann = Person(open_door(), dialect, "ann", ids="rewritten")
    ann.put_away("noise", "")
    for path in ("a", "b", "c"):
        ann.fetch(path)
        assert "Contents of <noise>" not in ann.sent.text
        assert any(tool.endswith("snip") for tool, _, _ in exchanges_in(ann.sent))
        ann.door.restart()


def work_with_a_clock(client, where, rounds):
    client.type("Fix the build.")
    first = len(client.history) - 1
    for number in range(rounds):
        if where == "system prompt":
            client.instruct(f"You are an agent. It is 09:{number:02d}.")
        elif where == "first message":
            client.history[first] = user(f"It is 09:{number:02d}. Fix the build.")
        client.play(call("Read", file_path=f"file{number}"), results=[log(number, 6000)])


@doors(McpWithIds, OwnTools)
@pytest.mark.parametrize("where", ["system prompt", "first message"])
def test_a_clock_in_the_opening_makes_no_new_log_and_no_copy_and_cuts_go_on(open_door, dialect, where):
    still, ticking = (Client(open_door(auto=True, window=30_000), dialect) for _ in range(2))
    work_with_a_clock(still, None, 30)
    work_with_a_clock(ticking, where, 30)
    assert len(ticking.door.store.listing()) == 1
    assert ticking.door.store.size < 1.5 * still.door.store.size
    assert "BEGIN-0\n" not in ticking.sent.text and ticking.sent.usage.prompt < 30_000
    assert "It is 09:29." in ticking.sent.text and "It is 09:28." not in ticking.sent.text


@doors(McpWithIds, OwnTools)
def test_a_snip_holds_under_a_system_prompt_that_changes_with_each_request(open_door, dialect):
    ann = Person(open_door(), dialect, "ann")
    steps = [lambda: ann.fetch("noise", ann.secret), lambda: ann.begin_call(snip_newest), ann.read_file, ann.tell]
    ann.has_snipped = True
    for minute, step in enumerate(steps):
        ann.instruct(f"It is 09:{minute:02d}.")
        step()
        ann.end_call()
    assert not any("Contents of <noise>" in result for _, result in reads_in(ann.sent))
    assert "Contents of <noise>" in ann.recalled("<noise>")


@doors(McpWithIds)
def test_a_newcomer_is_not_made_to_read_all_who_opened_alike(open_door, dialect):
    door, read = open_door(), []
    for number in range(41):
        if number in (4, 40):
            door.restart()
        before, person = door.store.bytes_read, Person(door, dialect, number)
        person.read_file()
        person.tell()
        read.append(door.store.bytes_read - before)
    assert read[40] <= 2 * read[4] + 10_000


@dialects(ANTHROPIC)
@doors(Library)
def test_a_request_late_in_a_long_conversation_is_no_more_work_than_an_early_one(start, dialect):
    client = start(dialect.fake(keep=1), auto=True, window=8000)
    client.type("Read everything.")

    def step(number):
        client.play(call("Read", file_path=f"file{number}"), results=[noise(number, 900)])

    work = [lines_run(step, number) if 100 <= number < 150 or number >= 750 else step(number) for number in range(800)]
    early, late = work[100:150], work[750:]
    assert statistics.median(late) < 1.25 * statistics.median(early)
    # A request that cuts passes over what has gone before, but does next to nothing with it.
    assert max(late) - max(early) < 100 * 650
