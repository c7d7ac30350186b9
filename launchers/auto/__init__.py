"""A recipe with candidates: they compete on val for one budget of time, by successive halving."""
