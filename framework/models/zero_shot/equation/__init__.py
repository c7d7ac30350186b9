"""The expert that finds an equation in one history, and integrates it."""
