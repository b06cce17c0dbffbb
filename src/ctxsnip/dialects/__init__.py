"""One package a message format: describe a message, patch a copy, read a reply, and merge several."""
