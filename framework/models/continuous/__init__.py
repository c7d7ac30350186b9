"""The mixture in continuous time: an equation that is found in the data, and neural experts for what it misses."""
