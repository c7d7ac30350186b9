"""Start a model for new data from the weights of another."""
