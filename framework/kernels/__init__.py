"""The hot operations. Each has a plain formula, and for float32 on a CPU a kernel in C that is compiled when needed."""
