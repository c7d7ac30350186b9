"""The vectors of particle image velocimetry (PIV), with a file for each frame."""
