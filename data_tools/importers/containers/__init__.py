"""Files of named arrays, opened without reading their values and without unpickling."""
