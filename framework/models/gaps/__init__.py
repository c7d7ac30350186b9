"""Values for the gaps in frames. A model may read them, but nothing is fitted to them or scored against them."""
