"""The ctxsnip command: thin calls into the library."""
