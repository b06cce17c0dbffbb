"""`doctor --live`: plays a short made-up conversation to the user's own provider, and says which beliefs held."""
