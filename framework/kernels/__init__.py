"""Kernels in C for float32 on a CPU. Each is compiled at first use, and torch stands in where it cannot be."""
