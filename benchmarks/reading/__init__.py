"""The blind reading: a model reads outgoing requests, and is then compared with the recording. See docs/reading.md."""
