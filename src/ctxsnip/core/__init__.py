"""Values in, values out: no files, clock, randomness or network."""
