"""Readers of other tools' files: one file for each format."""
