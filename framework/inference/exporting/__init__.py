"""Take a model away: its weights in one file, and one step of it as a graph."""
