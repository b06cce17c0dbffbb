"""Performs what the engine decides."""
