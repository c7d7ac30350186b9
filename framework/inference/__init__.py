"""The one way from data to a forecast: describe them, match them to a model, and predict."""
