"""Finds what is wrong with a set-up, and says how to put it right."""
