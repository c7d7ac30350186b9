"""A product with one real or complex matrix for each mode. As a batch of GEMMs, each is too small to be quick."""
