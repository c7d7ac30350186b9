"""Run a surrogate on a new design, from its geometry and parameters alone, until its statistics settle."""
