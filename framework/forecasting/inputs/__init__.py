"""From what a user hands to a model, to a checked `Problem`."""
