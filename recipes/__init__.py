"""Hydra recipes. Their schemas lie beside the code that they configure."""
