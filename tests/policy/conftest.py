"""Every test of the policy runs in each dialect, and through the library unless it names other doors."""

import pytest

from tests.harness import Library
from tests.harness.fixtures import agent, dialect, make_agent, start

__all__ = ["agent", "dialect", "make_agent", "start"]


@pytest.fixture
def door():
    return Library
