"""The shared mixture: no weight belongs to a family, and each sample's equation is read from its history."""
