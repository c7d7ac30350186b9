"""Staggered and curvilinear grids of circulation models: ROMS, WRF, MITgcm, NEMO, MOM, Oceananigans and others."""
