"""What is needed, when a cut pays, and where the cache is marked. docs/policy.md explains the default."""
