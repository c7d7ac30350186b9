"""metrics.json, and the report with its pictures."""
