"""`scripts/gpu-check`. Only the modules in parts/ import more than Python's own library, so the rest always runs."""
