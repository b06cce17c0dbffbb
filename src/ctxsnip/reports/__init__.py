"""Figures drawn from logs and transcripts."""
