"""What ctxsnip would have saved on recorded conversations. Nothing here changes a transcript or a log."""
