"""Roll a saved model out from a file or a dataset, into a file."""
