"""Pure decisions: state, new messages and the time give edits and log entries."""
