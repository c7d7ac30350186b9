"""The scores of rollouts: of the model, of its baselines, and of an ensemble."""
