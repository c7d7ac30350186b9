"""The Legendre transform of each order of the sphere, along latitude."""
