"""Truncated eigenbases of the Laplacian: the only code that knows geometry."""

from data_tools.registry import Registry

_BUILT_IN = {"grid": "grid.GridBasis", "sphere": "sphere.SphereBasis", "mesh": "mesh.MeshBasis"}
BASES = Registry("framework.bases", "basis.Basis", "opmix.Basis", _BUILT_IN)
