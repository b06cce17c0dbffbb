"""What is needed, when a cut pays, and where the breakpoints go. docs/policy.md explains the default."""
