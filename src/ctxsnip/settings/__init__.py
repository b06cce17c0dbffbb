"""Lasting settings: flags over variables, over a project's file, over the user's."""
