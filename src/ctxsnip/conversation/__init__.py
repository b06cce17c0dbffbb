"""The one driver. All mutable state is behind `Conversation`, and what leaves this package is a value.

Front doors use `conversation`, `reader`, `request`, `pool`, `simulation` and `failures`. The rest is private.
"""
