"""Turn a recipe into jobs; the command line."""
