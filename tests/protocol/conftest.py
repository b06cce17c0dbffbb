"""Every test of the protocol runs in each dialect and through each door, unless it names some."""

from tests.harness.fixtures import client, dialect, door, start

__all__ = ["client", "dialect", "door", "start"]
