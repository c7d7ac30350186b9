"""Where a dataset's files lie: in a folder, or at any address that fsspec serves."""
