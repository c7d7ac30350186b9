"""A saved model: model.json, which says how to build it, and its weights as safetensors."""

import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from data_tools.errors import OpmixError
from data_tools.files import read_versioned, write_json
from framework.layers.initialisation import allocate
from framework.models.calibration import calibration_entries, calibrations_in
from framework.models.model import Model, meta_model
from framework.models.readout.readout import readout_entries, readouts_in
from framework.models.settings import FamilySpec, ModelSettings
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import parallelise, weight_shards
from framework.placement.process_group import ProcessGroup
from framework.saving.fetching import local_model
from framework.saving.run_folder import MODEL_FILE, RunFolder
from framework.saving.starts import read_starts, write_starts
from framework.saving.tensor_files import (
    Index,
    NamedRows,
    TensorFiles,
    host_copies,
    joint_index,
    write_own_file,
)

FORMAT_VERSION = 1


def write_model(
    folder: Path,
    model: Model,
    weights: Iterable[NamedRows],
    step: int,
    world: ProcessGroup,
    planned_steps: int | None = None,
) -> None:
    """Write model.json and the weights. All ranks call this, each with the weights that it is to write."""
    index = joint_index(write_own_file(folder, "weights", host_copies(weights), world), world)
    if world.rank == 0:
        write_model_file(folder, model, index, step, planned_steps)


def write_model_file(folder: Path, model: Model, weights: Index, step: int, planned_steps: int | None = None) -> None:
    """Write model.json, with the index of the weights, and any starting states. A run may end before its plan."""
    content = {"format_version": FORMAT_VERSION, "step": step, "settings": asdict(model.settings)}
    content |= {"families": [spec.to_json() for spec in model.families.values()], "weights": weights}
    if planned_steps not in (None, step):
        content["planned_steps"] = planned_steps
    if model.findings:
        content["findings"] = model.findings
    content |= calibration_entries(model.calibrations) | readout_entries(model.readouts)
    write_json(folder / MODEL_FILE, content | write_starts(folder, model.starts, model.families), indent=None)


def write_whole_model(folder: Path, model: Model, step: int) -> None:
    """Write a model that this one process holds whole."""
    weights = ((shard.name, shard.rows, shard.parameter.float()) for shard in weight_shards(model, DeviceMesh()))
    write_model(folder, model, weights, step, ProcessGroup())


class SavedModel:
    """A model folder whose checksums have been verified. The ranks of `world`, if one is given, share that work."""

    def __init__(self, folder: Path, world: ProcessGroup | None = None) -> None:
        self.folder = folder
        path = folder / MODEL_FILE
        if not path.is_file():
            raise OpmixError(f"{folder} holds no saved model: it has no {MODEL_FILE}.")
        content = read_versioned(path, FORMAT_VERSION)
        try:
            self.step: int = content["step"]
            self.settings = ModelSettings.from_json(content["settings"])
            self.families = [FamilySpec.from_json(spec) for spec in content["families"]]
            self.calibrations = calibrations_in(content)
            self.readouts = readouts_in(content)
            self.findings: dict[str, Any] = dict(content.get("findings", {}))
            self.weights = TensorFiles(folder, content["weights"], world or ProcessGroup())
            self._starts = content.get("starts")
        except (KeyError, TypeError, AttributeError) as error:
            raise OpmixError(f"{path} is damaged: an entry is missing or malformed ({error}).") from None

    def require_trust(self, trust: bool, how: str) -> None:
        """Refuse a model that would import code from outside opmix, unless the user trusts it, by passing `how`."""
        if (foreign := ", ".join(self.settings.foreign_classes)) and not trust:
            raise OpmixError(f"Loading {self.folder} would import {foreign}. If you trust that code, pass {how}.")

    @torch.no_grad()
    def build(self, ranks: DeviceMesh | None = None) -> Model:
        """Build a model that the caller trusts: this rank's shard of it on its device, or all of it on the CPU."""
        model = meta_model(self.settings, self.families)
        # So that a false model.json cannot ask for more memory than its files fill.
        if (count := sum(parameter.numel() for parameter in model.parameters())) > self.weights.size:
            raise OpmixError(
                f"{self.folder / MODEL_FILE} is damaged: its settings ask for {count:,} weights, "
                f"and its files hold {self.weights.size:,} bytes."
            )
        allocate(parallelise(model, ranks) if ranks else model)
        ranks = ranks or DeviceMesh()
        for shard in weight_shards(model, ranks):
            stored = self.weights.read(shard.name, shard.rows)
            if stored.shape != shard.parameter.shape:
                shape = tuple(stored.shape)
                raise OpmixError(f"The saved {shard.name} has shape {shape}, which its model cannot take.")
            shard.parameter.copy_(stored)
        try:
            model.adopt(self.findings)
        except (KeyError, TypeError, ValueError) as error:
            raise OpmixError(f"{self.folder / MODEL_FILE} is damaged: its findings are malformed ({error}).") from None
        model.calibrations = dict(self.calibrations)
        model.readouts = dict(self.readouts)
        model.trained_steps = self.step
        model.starts = read_starts(self.folder, self._starts, model.families)
        return model.to(ranks.device).eval()


def open_model(path: str | os.PathLike[str], trust: bool, how_to_trust: str) -> SavedModel:
    """Open a model by its name, folder or address, or a run's newest, unless it would import untrusted code."""
    saved = SavedModel(RunFolder(local_model(path)).newest_model())
    saved.require_trust(trust, how_to_trust)
    return saved
