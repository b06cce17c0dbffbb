import re
import time
from datetime import date

import pytest

from ctxsnip import Options
from ctxsnip.store.opening import open_store
from ctxsnip.ui.api import Api
from tests.fakes import Anthropic
from tests.harness import Library, client_through

DAY = 86400
# Dollars a million tokens.
PRICES = {"input": 10, "output": 50, "read": 1, "write": 12.5, "write_hour": 20}


def test_stats_count_reported_usage_on_the_day_of_each_request(cli):
    now = [time.time() - 10 * DAY]
    with client_through(
        Library, cli.store, Anthropic(clock=lambda: now[0]), clock=lambda: now[0], prices=PRICES
    ) as client:
        client.explore("a", "b", "c")
        then, now[0] = now[0], time.time() - 1
        client.read("d")
        client.ask()
    usages = [request.usage for request in client.fake.requests]

    whole = cli.json("stats")
    assert [day["requests"] for day in whole["days"]] == [3, 2]
    assert whole["prompt_tokens"] == sum(usage.prompt for usage in usages)
    assert whole["dollars"] == pytest.approx(
        (whole["prompt_tokens"] * 10 + whole["output_tokens"] * 50) / 1e6, abs=1e-5
    )
    assert cli.json("stats", "--since", "7d")["prompt_tokens"] == sum(usage.prompt for usage in usages[3:])
    assert cli.json("stats", "--until", date.fromtimestamp(then))["requests"] == 3
    assert "write an age" in cli("stats", "--since", "lately", status=2)


def test_a_loss_shows_as_a_loss(cli):
    with client_through(Library, cli.store, prices=PRICES) as client:
        client.type("Hello.")
        client.ask()  # our tools were paid for, and nothing was cut
    assert cli.json("stats")["dollars_saved"] < 0
    for command in (["stats"], ["status", "-v"], ["sessions"]):
        assert "lost $0.00" in cli(*command)


def test_the_status_line_is_quiet_below_a_cent_and_shows_any_larger_loss(cli):
    for name, price in (("small", 1), ("large", 100)):
        with client_through(Library, cli.store, prices=dict.fromkeys(PRICES, price)) as client:
            client.door.switch_to(name)
            client.type("Hello.")
            client.ask()
    assert "$" not in cli("status", "small") and "lost $0." in cli("status", "large")


def test_a_saving_stands_beside_the_estimate_without_ctxsnip(cli, talk):
    talk.explore(*"efghijkl")
    found = cli.json("stats", "talk")
    assert found["prompt_tokens_without"] > found["prompt_tokens"]
    assert found["dollars_saved"] == pytest.approx(found["dollars_without"] - found["dollars"], abs=1e-5)
    assert f"saved ${found['dollars_saved']:.2f}" in cli("stats")


def test_a_model_with_no_known_price_gets_no_dollars(cli):
    with client_through(Library, cli.store) as client:
        client.head["model"] = "our-own-model"
        client.explore("a")
    assert cli.json("stats")["dollars"] == cli.json("sessions")[0]["dollars"] == 0
    assert "$" not in cli("stats") + cli("sessions") + cli("status")


def test_a_fork_does_not_count_what_its_parent_paid(cli, talk):
    paid = cli.json("stats")["requests"]
    talk.door.name = "fork"
    talk.door.restart()
    talk.type("Another way?")
    talk.ask()
    assert cli.json("stats")["requests"] == paid + 1


def test_shadow_mode_says_would(cli):
    with client_through(Library, cli.store, auto=True, shadow=True, prices=PRICES) as client:
        client.explore(*(f"file{number}" for number in range(8)))
    assert cli.json("stats")["dollars_saved"] == 0
    assert cli.json("stats")["shadow_dollars_saved"] != 0
    assert re.search(r"would (save|lose) \$", cli("status"))


def test_guessed_prices_are_left_out_alike_where_the_model_changes(cli):
    with client_through(Library, cli.store) as client:
        client.explore("a", "b")
        known = cli.json("stats")["dollars"]
        client.head["model"] = "our-own-model"
        client.read_each("c", "d")
    page = Api(open_store(str(cli.store)), Options())
    outline = page.call("outline", {"key": page.call("latest", {})})

    for shown in (cli.json("stats"), cli.json("status"), cli.json("sessions")[0], outline["totals"]):
        assert (shown["requests"], shown["unpriced_requests"]) == (4, 2)
        assert shown["dollars"] == pytest.approx(known, abs=1e-5)
    assert outline["chart"]["dollars"][0][-1] == pytest.approx(known, abs=1e-4)


def test_compactions_avoided_and_dropped_thinking_stand_beside_the_money(cli):
    with client_through(Library, cli.store, auto=True, window=40_000) as client:
        client.explore(*(f"file{number}" for number in range(40)))
    found, page = cli.json("stats"), Api(open_store(str(cli.store)), Options())

    assert found["compactions_avoided"] == cli.json("status")["compactions_avoided"] == 1
    assert found["thinking_tokens_saved"] == cli.json("status")["thinking_tokens_saved"] > 0
    assert "Cuts avoided 1 compaction" in cli("stats") and "Dropped thinking comes to" in cli("stats")
    avoided, thinking = page.call("outline", {"key": page.call("latest", {})})["besides"]
    assert f"{avoided} · {thinking}" in cli("status")
