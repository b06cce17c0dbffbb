"""Figures and views for people. Nothing here changes a log."""
