"""Know frames by their content, so that none is stored in two splits."""
