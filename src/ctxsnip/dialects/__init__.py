"""One module a message shape: describe it, patch a copy, read usage."""
