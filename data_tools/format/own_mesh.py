"""The stored form of a trajectory's own mesh, with its eigenmodes, so that those are solved only once."""

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from data_tools.geometry.mesh import Mesh


def encode_mesh(mesh: Mesh) -> bytes:
    """A safetensors file of the mesh and of all the eigenmodes that a model or a loss may take."""
    from data_tools.geometry.eigenmodes import MOST_MODES, eigenmodes  # imports SciPy

    values, vectors = eigenmodes(mesh, min(MOST_MODES, int(np.count_nonzero(mesh.area_shares()))))
    arrays = {"positions": mesh.positions, "cells": mesh.cells, "eigenvalues": values}
    arrays["eigenvectors"] = vectors.astype(np.float32)
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def decode_mesh(stored: bytes) -> Mesh:
    """Read what `encode_mesh` wrote."""
    try:
        arrays = load(stored)
    except SafetensorError as error:
        raise ValueError(error) from None
    mesh = Mesh(arrays["positions"], arrays["cells"])
    if arrays["eigenvectors"].shape != (*mesh.shape, len(arrays["eigenvalues"])):
        raise ValueError("its eigenvectors do not fit its mesh")
    mesh.stored_modes = arrays["eigenvalues"], arrays["eigenvectors"]
    return mesh
