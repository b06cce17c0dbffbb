"""Coding agents: how each is pointed at the proxy."""
