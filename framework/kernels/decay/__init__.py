"""The smooth kernel's gain on each mode. With all of a grid's modes, it is as large as a field."""
