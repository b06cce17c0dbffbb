"""What is particular to one format. Each module names its dialect."""

from tests.harness.fixtures import client, door, start

__all__ = ["client", "door", "start"]
