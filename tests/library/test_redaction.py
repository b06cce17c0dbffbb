"""With `redact`, the store never holds what the hook takes out, and the provider gets what it would have."""

import random
import re
from pathlib import Path

import pytest

from ctxsnip import MemoryStore, Session, StoreUnavailable
from tests.fakes import Anthropic, Rejected, call, cuts_in, extends, say, think
from tests.harness import (
    ANTHROPIC,
    CHAT,
    GATEWAY,
    READ,
    RESPONSES,
    Library,
    client_through,
    dialects,
    noise,
    user,
)

CARD, MAIL = "4929 8817 3306 5521", "zelda.quorn@vexmail.example"
FAILED = "[not stored: redact failed]"
PIECES = ("4929 8", "8817 3", "3306 5", "zelda", "quorn", "vexm")


def redact(text):
    return re.sub(r"[\w.]+@[\w.]+\.example", "[mail]", re.sub(r"(\d{4} ){3}\d{4}", "[card]", text))


def stored(folder):
    """Less the hashes and ids, in which any digits may turn up."""
    text = "".join(file.read_text() for file in Path(folder).rglob("*") if file.is_file())
    assert text
    return re.sub(r"[0-9a-f-]{12,}", "", text)


def leaks(folder):
    text = stored(folder)
    return [piece for piece in PIECES if piece in text]


def serve_a_customer(client):
    """The secrets are in a prompt, thinking, a reply, arguments, results, a notice, a placeholder and a query."""
    client.type(f"I am {MAIL}. Refund my card {CARD}.")
    for name in "abc":
        (made,) = client.ask(
            think(f"It is {MAIL}."), say(f"Looking for {MAIL}."), call("charge", card=CARD, to={MAIL: name})
        )
        client.answer(client.result(made, f"Charged {CARD}. {noise(name)} Sent to {MAIL}"))
    client.snip("BEGIN-a", "BEGIN-b")
    found = client.recall(query="BEGIN-a")
    client.recall(query=MAIL)
    client.recall(id=MAIL)
    client.use("snip", message_ids=[MAIL, CARD])
    client.finish()
    client.read("d")
    return found


def test_a_programs_own_data_in_a_message_is_redacted_with_its_keys(tmp_path):
    block = {"type": "text", "text": "Hello.", "extras": {MAIL: {"kept": CARD}}}
    Session(store=tmp_path, redact=redact).prepare(model="claude-opus-5-6", messages=[user([block])])
    assert "[mail]" in stored(tmp_path) and leaks(tmp_path) == []


def test_keys_that_are_redacted_alike_all_keep_their_values(tmp_path):
    with client_through(Library, tmp_path, redact=redact) as client:
        client.type("Pay them.")
        client.run("pay", noise("a"), amounts={MAIL: 10, "bob@shop.example": 20})
        client.snip("BEGIN-a")
        assert '{"[mail]":10,"[mail] (2)":20}' in client.recall(query="BEGIN-a pay amounts")


def test_a_number_as_a_key_is_text_as_in_the_json_that_an_sdk_sends(tmp_path):
    made = {"type": "tool_use", "id": "toolu_1", "name": "pay", "input": {"cards": {1: CARD, None: "cash"}}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Paid."}
    session = Session(store=tmp_path, redact=redact)
    messages = [user("Pay."), {"role": "assistant", "content": [made]}, user([result])]
    request = session.prepare(model="claude-opus-5-6", messages=messages)
    assert request["messages"][1]["content"][0]["input"] == {"cards": {"1": CARD, "null": "cash"}}
    assert session.history()[1]["content"][0]["input"] == {"cards": {"1": "[card]", "null": "cash"}}


def secrets_sent(client):
    """Up to the first request with a notice. The next one has what was recalled."""
    return [(each.text.count(CARD), each.text.count(MAIL)) for each in client.fake.requests[:5]]


@dialects(ANTHROPIC, RESPONSES, CHAT, GATEWAY)
def test_nothing_is_stored_that_the_hook_takes_and_the_provider_gets_it_all(dialect, tmp_path):
    with client_through(Library, tmp_path / "plain", dialect=dialect) as plain:
        serve_a_customer(plain)
    with client_through(Library, tmp_path / "logs", dialect=dialect, redact=redact) as client:
        found = serve_a_customer(client)
        assert leaks(tmp_path / "plain") == list(PIECES)
        assert leaks(tmp_path / "logs") == []
        assert "Charged [card]." in found and noise("a") in found
        assert secrets_sent(client) == secrets_sent(plain)
        assert "[card]" not in client.fake.requests[4].text and noise("a") not in client.fake.requests[4].text

        before = client.sent
        client.session.pin(client.sent.tag_of("BEGIN-c"))
        client.read("e")
        assert extends(client.sent, before)

        for name in "fg":
            client.door.restart()
            client.read(name)
        client.session.undo()
        client.ask()
        assert f"Charged {CARD}. {noise('a')}" in client.sent.text
        assert not client.fake.rejections and not client.session.warnings
        assert leaks(tmp_path / "logs") == []


@dialects(ANTHROPIC, RESPONSES, GATEWAY)
def test_a_resumed_conversation_sends_the_same_notices_and_so_keeps_its_cache_and_thinking(dialect, tmp_path):
    with client_through(Library, tmp_path, dialect=dialect, redact=redact) as client:
        serve_a_customer(client)
        for name in "ef":
            before = client.sent
            client.door.restart()
            client.read(name)
            assert extends(client.sent, before)
        assert not client.fake.rejections and leaks(tmp_path) == []


@pytest.mark.parametrize("secret", [CARD, MAIL])
def test_a_quotation_that_ends_inside_a_secret_stores_no_piece_of_it(secret, tmp_path):
    with client_through(Library, tmp_path, redact=redact) as client:
        client.type("Go.")
        for lead in range(170, 200):
            client.run("charge", f"{'.' * lead} {secret} {noise(lead)} {secret} {'.' * lead}")
        client.read("a")
        tags = client.sent.tags
        client.snip_range("Go.", "BEGIN-199")
        client.ask()
        assert len(client.sent.tags) < len(tags) and f"{secret[:8]} …" in client.sent.text
        assert leaks(tmp_path) == []
        assert not re.search(r"(4929|5521|zel\w*|xample) ?(…|\\\")", stored(tmp_path))
        before = client.sent
        client.door.restart()
        client.type("Go on.")
        client.ask()
        assert extends(client.sent, before)


def test_a_summary_is_redacted_in_the_log_only(tmp_path):
    options = {"auto": True, "window": 30_000, "summarise": lambda _: f"It is about {MAIL}.", "redact": redact}
    with client_through(Library, tmp_path, Anthropic(window=30_000), **options) as client:
        for number in range(14):
            client.type(f"{MAIL} {noise(number, 9000)}")
            client.ask(think(), "Noted.")
        assert f"It is about {MAIL}." in client.sent.text
        assert "It is about [mail]." in stored(tmp_path) and leaks(tmp_path) == []
        before = client.sent
        client.door.restart()
        client.type("Go on.")
        client.ask()
        assert extends(client.sent, before) and not client.fake.rejections


@pytest.mark.parametrize("hook", [redact, lambda _: "", lambda text: re.sub(r"\d", "#", text).upper()])
@dialects(ANTHROPIC, RESPONSES, CHAT, GATEWAY)
def test_a_headless_session_sends_the_originals_while_it_lives_and_valid_requests_after(dialect, hook, tmp_path):
    fake = dialect.fake()

    def opened():
        return Session("job", store=tmp_path, dialect=dialect.name, headless=True, auto=False, redact=hook)

    def step(session, name, thought="Next."):
        fake.then([think(thought), call("Read", file_path=name, owner=MAIL)])
        (made,) = dialect.calls(dialect.said(session.send(lambda **sent: fake.respond(sent), dialect.head())))
        session.add(*dialect.answers([dialect.result(made, f"{CARD} {noise(name)}")]))

    session = opened()
    session.add(user("Go."))
    for name in "abc":
        step(session, name, f"Of {MAIL}.")
    session.snip(ids=[fake.last.tag_of("BEGIN-a")])
    for name in "de":
        step(session, name)
    before = fake.last
    session.pin(before.tag_of("BEGIN-b"))  # this reads the log again
    step(session, "f")
    assert extends(fake.last, before) and fake.last.text.count(CARD) >= 4

    session = opened()
    for name in "gh":
        step(session, name)
    assert not fake.rejections and not session.warnings
    assert leaks(tmp_path) == []


def test_thinking_that_was_redacted_is_never_sent_under_its_signature(tmp_path):
    fake = Anthropic([[think(f"Of {MAIL}."), "Hello."], [think(), "Fine."]])
    for words in ("Hi.", "And?", "Bye."):
        session = Session("job", store=tmp_path, headless=True, redact=redact)
        session.add(user(words))
        session.send(lambda **sent: fake.respond(sent), ANTHROPIC.head() | {"tools": [READ]})
    assert not fake.rejections and "Of " not in fake.last.text and "Let me think." in fake.last.text


def raising(text):
    if "4929" in text or "@" in text:
        raise ValueError(text)
    return text


@pytest.mark.parametrize("hook", [raising, lambda text: None if "4929" in text or "@" in text else text])
def test_a_hook_that_fails_stores_none_of_that_text_and_stops_nothing(hook, tmp_path, caplog):
    with client_through(Library, tmp_path, redact=hook) as client:
        serve_a_customer(client)
        assert leaks(tmp_path) == [] and "zelda" not in caplog.text
        (warning,) = client.session.warnings
        assert "`redact`" in warning and CARD in client.sent.text and not client.fake.rejections
        assert client.session.history()[0] == user(FAILED)


def test_what_waits_for_a_store_that_is_away_is_redacted_too():
    class Flaky(MemoryStore):
        away = True

        def append(self, *arguments, **named):
            if self.away:
                raise StoreUnavailable("it is away")
            return super().append(*arguments, **named)

    session = Session(store=(store := Flaky()), redact=redact)
    session.prepare(model="m", messages=[user(MAIL)])
    store.away = False
    session.prepare(model="m", messages=[user(MAIL), {"role": "assistant", "content": "Yes."}, user(CARD)])
    assert [each["content"] for each in session.history()] == ["[mail]", "Yes.", "[card]"]


def awkward_result(chance, number):
    """Secrets at the places that notices quote, with line breaks, quotation marks and other scripts around them."""
    bits = [CARD, MAIL, "error: denied", '"', "\n", "…", "[ok]", "naïve 文字", f"{MAIL},{MAIL}", "12 passed"]
    ends = [" ".join(chance.choices([*bits, "." * chance.randint(1, 90)], k=chance.randint(1, 12))) for _ in range(2)]
    return ends[0] if number % 3 == 0 else f"{ends[0]} {noise(number, 40_000 if number == 20 else 4000)} {ends[1]}"


@dialects(ANTHROPIC, RESPONSES, GATEWAY)
def test_under_a_budget_with_a_restart_before_each_request_only_cuts_change_what_was_sent(dialect, tmp_path):
    chance, cuts = random.Random(dialect.id), []
    options = {
        "auto": True,
        "budget": 9000,
        "redact": redact,
        "on_cut": lambda _: cuts.append(len(client.fake.requests)),
    }
    with client_through(Library, tmp_path, dialect=dialect, **options) as client:
        client.type("Go.")
        for number in range(40):
            client.door.restart()
            tool, arguments = chance.choice(
                [("Bash", {"command": f"mail {MAIL} <<E\n{CARD}\nE"}), ("charge", {"card": CARD, "note": f"a\n{MAIL}"})]
            )
            client.run(tool, awkward_result(chance, number), say(f'For "{MAIL}".'), **arguments)
        assert set(cuts_in(client.fake.requests)) <= set(cuts) and len(cuts) > 3
        assert not any(
            mask in each.text for each in client.fake.requests for mask in ("[card]", "[mail]", "[redacted]")
        )
        assert not client.fake.rejections and leaks(tmp_path) == []


def test_a_field_that_ctxsnip_does_not_know_is_redacted_and_a_picture_is_kept():
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD4929" * 50}}
    novel = {"type": "record", "name": MAIL, "id": MAIL, "signature": f"by {MAIL}", "json": {"card": 4929}}
    session = Session(store=":memory:", redact=lambda text: redact(text).replace("4929", "#"))
    session.prepare(model="m", messages=[user([picture, novel])])
    masked = {"type": "record", "name": "[mail]", "id": "[mail]", "signature": "by [mail]", "json": {"card": "#"}}
    assert session.history() == [user([picture, masked])]


@pytest.mark.parametrize("thoughts", [(MAIL, MAIL), (MAIL, "Next."), ("Next.", MAIL), ("Next.", "Next.")])
@dialects(ANTHROPIC, RESPONSES)
def test_a_headless_tool_loop_outlasts_restarts_where_the_provider_demands_its_thinking_back(
    dialect, thoughts, tmp_path
):
    manual = {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    fake, head = dialect.fake(), dialect.head() | (manual if dialect is ANTHROPIC else {"store": False})

    def create(**sent):
        # With `store=False`, the provider knows an item only by its encrypted copy.
        reasoning = [item for item in sent.get("input", ()) if item.get("type") == "reasoning"]
        assert all(item.get("encrypted_content") for item in reasoning if "id" in item)
        try:
            return fake.respond(sent)
        except Rejected as error:
            error.status_code = error.status
            raise

    def step(thought, *parts):
        session = Session("job", store=tmp_path, dialect=dialect.name, headless=True, redact=redact)
        if not session.history() or dialect.from_model(session.history()[-1]):
            session.add(user(f"I am {MAIL}."))
        fake.then(lambda got: [*([] if got.body.get("thinking") == {"type": "disabled"} else [think(thought)]), *parts])
        for made in dialect.calls(dialect.said(session.send(create, head))):
            session.add(*dialect.answers([dialect.result(made, CARD)]))

    for _ in range(2):
        for thought in (*thoughts, "More."):
            step(thought, say("Looking."), call("Read", file_path="a"))
        step("Enough.", say("Done."))
    step("Again.", say("Done."))
    assert fake.last.body.get("thinking") == head.get("thinking") and leaks(tmp_path) == []


@dialects(ANTHROPIC)
def test_a_nudge_names_files_to_the_model_and_not_to_the_store(dialect, tmp_path):
    options = {"auto": True, "window": 60_000, "redact": lambda text: text.replace("zelda", "someone")}
    with client_through(Library, tmp_path, **options) as client:
        client.type("Go.")
        for number in range(40):
            size = 18_000 if number % 8 == 0 else 2000
            client.run(
                "Read", noise(f"n{number}", size), file_path=f"zelda_{'abcde'[number // 8] * (number % 8 + 1)}.md"
            )
            if "The largest old steps" in client.sent.text:
                break
        nudged = client.sent
        client.door.restart()
        client.read("a")
        assert "Read zelda_" in nudged.text and extends(client.sent, nudged) and leaks(tmp_path) == []


@dialects(ANTHROPIC, RESPONSES, CHAT)
def test_a_resumed_session_asks_for_no_picture_at_a_redacted_address(dialect, tmp_path):
    url = "https://shop.example/zelda.png"
    picture = {
        "anthropic": {"type": "image", "source": {"type": "url", "url": url}},
        "responses": {"type": "input_image", "image_url": url},
        "chat": {"type": "image_url", "image_url": {"url": url}},
    }[dialect.name]
    options = {"store": tmp_path, "dialect": dialect.name, "headless": True}
    Session("job", redact=lambda text: text.replace("zelda", "x"), **options).add(user([dialect.text("See."), picture]))

    fake = dialect.fake(["Hm."])
    Session("job", **options).send(lambda **sent: fake.respond(sent), dialect.head())
    assert "shop.example" not in str(fake.last.body) and "not stored" in fake.last.text


def test_no_cut_is_blamed_for_thinking_that_a_redacted_log_has_voided(tmp_path):
    fake, options = Anthropic(), {"headless": True, "redact": redact, "budget": 6000}
    head = ANTHROPIC.head() | {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    door = Library(fake, tmp_path, **options)
    door.session.add(user(f"I am {MAIL}."))
    for number in range(10):
        if number == 4:  # the first cut is due
            door.restart()
        fake.script[:] = [[*([think()] if number == 0 else []), call("Read", file_path=str(number))]]
        (made,) = ANTHROPIC.calls(ANTHROPIC.said(door.send(head)))
        door.session.add(*ANTHROPIC.answers([ANTHROPIC.result(made, noise(f"n{number}", 5000))]))
    assert fake.rejections and max(each.usage.prompt for each in fake.requests if each.usage) <= 6000
