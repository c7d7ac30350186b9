"""PDE families: one file each, a subclass of `family.Family`."""
