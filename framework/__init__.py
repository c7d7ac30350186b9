"""Neural operators, and what is done with them."""
