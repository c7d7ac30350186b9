"""What the check measures. Each part is a function of a `Turn`, and runs in a process of its own."""
