# This machine. The launch waits for its jobs.
executor: local
