"""One thin module a framework. All of them drive the same conversations as `Session` and the proxy."""
