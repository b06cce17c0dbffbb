"""A walk through one snip, with no key and no network."""
