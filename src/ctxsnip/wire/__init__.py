"""A request as bytes, or as a call to an SDK, and its trip to the provider and back. It needs no HTTP library."""
