"""A saved model's starting states: starts.safetensors, and their entry in model.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from data_tools.errors import OpmixError
from data_tools.files import read_json, write_json
from data_tools.format.dataset import Dataset
from data_tools.geometry.mesh import Mesh
from data_tools.trajectory import Description, Trajectory
from framework.models.settings import FamilySpec
from framework.models.starts import Starts, starts_of
from framework.placement.process_group import ProcessGroup
from framework.saving.run_folder import MODEL_FILE, STARTS_FILE
from framework.saving.tensor_files import TensorFiles, write_own_file

_ARRAYS = ("fields", "times", "static", "forcing", "quantities")  # of a Trajectory


def write_starts(folder: Path, starts: Mapping[str, Starts], families: Mapping[str, FamilySpec]) -> dict[str, Any]:
    """Write the states of a model of these `families`, if there are any, and return their entry for model.json."""
    if not starts:
        return {}
    pieces, listed = [], []
    for number, (family, own) in enumerate(starts.items()):
        is_known = family in families and families[family].description == own.description
        described = {} if is_known else {"description": own.description.to_json()}
        listed.append({"family": family, "params": [dict(state.params) for state in own.states], **described})
        for place, state in enumerate(own.states):
            arrays = {name: getattr(state, name) for name in _ARRAYS}
            arrays |= {"positions": state.mesh.positions, "cells": state.mesh.cells} if state.mesh else {}
            tensors = {name: torch.tensor(np.array(array)) for name, array in arrays.items() if array is not None}
            pieces += [(f"{number}/{place}/{name}", range(len(one)), one.contiguous()) for name, one in tensors.items()]
    return {"starts": {"families": listed, **write_own_file(folder, Path(STARTS_FILE).stem, pieces, ProcessGroup())}}


def read_starts(folder: Path, entry: Any, families: Mapping[str, FamilySpec]) -> dict[str, Starts]:
    """The states that an entry of model.json lists. There are none if their file has been deleted."""
    if not (entry and (folder / STARTS_FILE).exists()):
        return {}
    try:
        files = TensorFiles(folder, entry, ProcessGroup())
        starts = {}
        for number, listed in enumerate(entry["families"]):
            family, stored = listed["family"], listed.get("description")
            states = []
            for place, params in enumerate(listed["params"]):
                rows = {name: range(entry["tensors"][name][0][2]) for name in files.names_under(f"{number}/{place}/")}
                arrays = {name.rpartition("/")[2]: files.read(name, own).numpy().copy() for name, own in rows.items()}
                mesh = Mesh(arrays.pop("positions"), arrays.pop("cells")) if "cells" in arrays else None
                states.append(Trajectory(params=params, family=family, mesh=mesh, **arrays))  # type: ignore[arg-type]
            starts[family] = Starts(Description.from_json(stored) if stored else families[family].description, states)
    except (LookupError, TypeError, AttributeError) as error:
        raise OpmixError(f"{folder / MODEL_FILE} is damaged: its starting states are malformed ({error}).") from None
    return starts


def add_starts(folder: Path, train: Dataset) -> None:
    """Give a saved model the starting states of a train split, in place of any that it has."""
    content = read_json(folder / MODEL_FILE)
    content.pop("starts", None)
    (folder / STARTS_FILE).unlink(missing_ok=True)
    starts = starts_of({train.description.family: train}, content["settings"]["window"])
    write_json(folder / MODEL_FILE, content | write_starts(folder, starts, {}), indent=None)
