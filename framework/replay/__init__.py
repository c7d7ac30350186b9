"""Capture work on a GPU as a CUDA graph, and replay it with one launch."""
