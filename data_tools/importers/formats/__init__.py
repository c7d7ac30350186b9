"""One file for each format. Each has NAME, `recognises(file)`, and `read(file, options)`, which gives Recordings."""
