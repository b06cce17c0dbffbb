"""A setting of the right type may still be a mistake."""

import pytest

from ctxsnip import BadSetting, Options


@pytest.mark.parametrize(
    "setting", [{"tool_output": ".+"}, {"tool_output": r"\w+"}, {"tool_output": "[^<]"}, {"keep_tools": {"a": "read"}}]
)
def test_a_setting_that_would_do_what_nobody_means_is_refused(setting):
    with pytest.raises(BadSetting, match=next(iter(setting))):
        Options(**setting)
