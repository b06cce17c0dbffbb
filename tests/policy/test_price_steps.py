"""A price that steps up more than once."""

import pytest

from ctxsnip import Options
from ctxsnip.core.facts import Usage
from ctxsnip.prices import look_up


def test_every_step_of_a_price_is_billed_as_the_price_list_has_it():
    from genai_prices import Usage as Listed, calc_price

    name = "qwen/qwen3-coder-flash"
    model, sizes = look_up(name, "chat", Options()), (10_000, 32_000, 32_001, 100_000, 200_000)
    listed = [
        calc_price(Listed(input_tokens=size, output_tokens=500), name, provider_id="openrouter") for size in sizes
    ]

    assert [model.cost(Usage(fresh=size, output=500)) for size in sizes] == pytest.approx(
        [float(each.total_price) for each in listed]
    )
    assert len({model.factor(size) for size in sizes}) == 3
