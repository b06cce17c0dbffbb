"""Keeps a plain coding agent going through a proxy that starts by itself."""
