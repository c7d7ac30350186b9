"""Tables, in which each row is a time, or a point at a time."""
