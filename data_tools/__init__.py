"""Trajectories: make, read, shard and stream them."""

from data_tools.dataset import open_dataset
from data_tools.domain import Axis, Grid, Sphere
from data_tools.errors import OpmixError
from data_tools.mesh import Mesh
from data_tools.trajectory import Trajectory
from data_tools.writing import write_dataset

__all__ = ["Axis", "Grid", "Mesh", "OpmixError", "Sphere", "Trajectory", "open_dataset", "write_dataset"]
