"""One thin module a framework, each over the same Session."""
