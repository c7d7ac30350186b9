"""Where a dataset's files lie: in a folder, or on a web server."""
