"""Other programs' files: read and export."""
