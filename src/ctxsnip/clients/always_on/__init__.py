"""Keeps plain `claude` going through a proxy that starts by itself."""
