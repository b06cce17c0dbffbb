import os
import subprocess
import sys

import pytest

from ctxsnip import Options
from ctxsnip.core.facts import Usage
from ctxsnip.prices import look_up


@pytest.mark.parametrize(
    "name",
    [
        "claude-sonnet-4-5-20250929",
        "anthropic/claude-sonnet-4.5",
        "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "claude-sonnet-4-5@20250929",
    ],
)
def test_a_model_is_found_however_a_gateway_spells_it(name):
    model = look_up(name, "chat", Options())

    assert model.known and model.cache == "breakpoints"
    assert (model.input, model.read, model.write, model.write_hour, model.window) == (3, 0.3, 3.75, 6, 200_000)


def test_openais_two_kinds_of_cache_are_told_apart():
    assert [look_up(name, "responses", Options()).cache for name in ("gpt-4o", "gpt-5.6")] == ["anywhere", "end"]


def test_an_unknown_model_is_priced_so_that_cuts_wait():
    model = look_up("my-own-model", "chat", Options())

    assert not model.known
    assert model.write / model.read >= 25


def test_given_prices_win_and_the_input_price_scales_the_rest():
    model = look_up("claude-sonnet-4-5", "anthropic", Options(prices={"input": 6, "output": 1}, window=5000))

    assert (model.input, model.output, model.read, model.window) == (6, 1, 0.6, 5000)


def test_a_long_prompt_is_billed_at_its_higher_rate():
    model = look_up("claude-sonnet-4-5[1m]", "anthropic", Options())

    assert model.window == 1_000_000
    assert [model.cost(Usage(fresh=size)) for size in (100_000, 300_000)] == pytest.approx([0.3, 1.8])


def test_the_price_library_stays_out_of_our_process_and_a_torn_table_is_made_again(tmp_path):
    code = (
        "import sys; from ctxsnip import Options, prices;"
        "print(prices.look_up('claude-sonnet-4-5', 'anthropic', Options()).known, 'genai_prices' in sys.modules)"
    )
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}

    def run():
        return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True).stdout

    assert run() == "True False\n"
    (table,) = tmp_path.rglob("prices-*.json")
    table.write_bytes(table.read_bytes()[:100])
    assert run() == "True False\n"
