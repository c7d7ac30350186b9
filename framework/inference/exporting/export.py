"""An export is a saved model in one piece, with its card, and with any graphs and their description beside it."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from data_tools.addresses import without_secrets
from data_tools.errors import OpmixError
from data_tools.files import read_json, sha256_of, write_json
from data_tools.memory import size_text
from data_tools.outputs import Writer
from framework.inference.exporting.card import CARD_FILE, model_card, require_licence
from framework.inference.exporting.graphs import (
    OUTPUT,
    QUANTITIES,
    outputs_of,
    require_onnx,
    traced,
    write_onnx,
    write_torch,
)
from framework.inference.exporting.one_step import OneStep
from framework.inference.exporting.provenance import ENTRY, provenance_of
from framework.models.model import Model
from framework.saving.destinations import Destination
from framework.saving.fetching import PIN
from framework.saving.models import open_model, write_whole_model
from framework.saving.run_folder import MODEL_FILE, STARTS_FILE
from framework.saving.run_outputs import MODEL_PARTS

FORMAT_VERSION = 1
GRAPHS_FILE = "graphs.json"
_SUFFIXES = {"onnx": ".onnx", "torch": ".pt2"}
_PARTS = (*MODEL_PARTS, CARD_FILE, GRAPHS_FILE, "*.onnx", "*.onnx.data", "*.pt2")
_DESCRIBED = ("dt", "fields", "parameters", "forcing")
_AGREEMENT = 1e-4  # of the largest value of each field


def export(
    source: Path | str,
    out: Path | str,
    graphs: Sequence[str],
    family: str | None,
    shape: Sequence[int] | None,
    trust: bool,
    overwrite: bool = False,
    keeps_starts: bool = True,
    licence: str | None = None,
) -> list[str]:
    """Export a model to a folder or an address, with `graphs` among "onnx" and "torch". Returns what to print."""
    require_licence(licence)
    writer = Writer("opmix export", overwrite, inputs=[source] if isinstance(source, Path) else [])
    destination = Destination(out, writer, _PARTS)
    if "onnx" in graphs:
        require_onnx()
    if not graphs and (family or shape):
        raise OpmixError("--family and --shape choose the graphs. Add --onnx or --torch-export.")
    saved = open_model(source, trust, "--trust")
    model = saved.build().requires_grad_(False)
    if "onnx" in graphs and model.takes_any_family:
        raise OpmixError("ONNX has no linear solver, with which this model reads an equation. Use --torch-export.")
    families = [family] if family else list(model.families)
    steps = {name: _step(model, name, shape) for name in families} if graphs else {}
    count = sum(weight.numel() for weight in model.parameters())
    provenance = provenance_of(saved.folder)
    provenance = replace(provenance, licence=licence or provenance.licence)
    origin = without_secrets(str(source))
    lines = [f"{destination}: step {saved.step} of {origin}, with {count:,} weights, for {', '.join(model.families)}"]
    if not keeps_starts:
        model.starts.clear()
    if model.starts:
        states = sum(len(own.states) for own in model.starts.values())
        size = size_text(sum(own.size for own in model.starts.values()))
        held = f"{states} state(s) of the training data, {size}, from which new designs start"
        lines.append(f"  {STARTS_FILE}: {held}. --no-starts leaves them out.")
    with destination.writing(alone=True) as draft:
        write_whole_model(draft, model, saved.step)
        write_json(draft / MODEL_FILE, read_json(draft / MODEL_FILE) | {ENTRY: asdict(provenance)}, indent=None)
        described: dict[str, Any] = {}
        for number, (name, step) in enumerate(steps.items()):
            stem = name if re.fullmatch(r"\w[\w.-]*", name) else f"family-{number}"
            paths = [draft / f"{stem}{_SUFFIXES[kind]}" for kind in graphs]
            program = traced(step)
            lines += [_write_graph(program, step, path) for path in paths]
            described[name] = {
                "files": [path.name for path in paths],
                "inputs": {key: ["batch", *sizes] for key, sizes in step.inputs.items()},
                "output": OUTPUT,
                **{key: getattr(model.families[name].description, key) for key in _DESCRIBED},
                "static": step.static,
            } | ({QUANTITIES: step.quantities} if step.quantities else {})
        if described:
            write_json(draft / GRAPHS_FILE, {"format_version": FORMAT_VERSION, "families": described})
        files = [file for entry in described.values() for file in entry["files"]]
        (draft / CARD_FILE).write_text(model_card(model, provenance, files), encoding="utf-8")
        terms = "" if provenance.licence else " It states no licence: --licence NAME gives one."
        lines.append(f"  {CARD_FILE}: the model card.{terms}")
        lines.append(f"To load just this version, end its address with {PIN}{sha256_of(draft / MODEL_FILE)}")
    if graphs and model.takes_effort:
        lines.append("A graph cannot search, so it holds the network alone, as with effort=0. That is less accurate.")
    return lines


def _write_graph(program: torch.export.ExportedProgram, step: OneStep, path: Path) -> str:
    """Write a graph, check it against the model on other inputs and batch sizes than were traced, and say so."""
    graph = write_onnx(program, step, path) if path.suffix == ".onnx" else write_torch(program, path)
    errors = []
    for inputs in map(step.example, (1, 3)):
        outputs = ([some] if isinstance(some, Tensor) else some for some in (step(*inputs), graph(*inputs)))
        # A quantity may be near zero by chance, so its spread in training sets a least scale.
        for *pair, least in zip(*outputs, (torch.tensor(1e-30), step.quantity_spreads + 1e-30), strict=False):
            expected, found = (values.transpose(0, 1).flatten(1) for values in pair)
            if step.has_solid and not expected.isnan().all():  # in which both are NaN
                is_solid = expected.isnan() & found.isnan()
                expected, found = expected.masked_fill(is_solid, 0), found.masked_fill(is_solid, 0)
            errors.append(((found - expected).abs().amax(1) / expected.abs().amax(1).clamp_min(least)).max())
    difference = float(torch.stack(errors).max())
    if not difference <= _AGREEMENT:  # which refuses NaN too
        raise OpmixError(f"{path.name} differs from the model by {difference:.1e}, so nothing was written.")
    names = " and ".join(outputs_of(step))
    return f"  {path.name}: ({', '.join(step.inputs)}) to {names}; within {difference:.1e} of the model"


def _step(model: Model, family: str, shape: Sequence[int] | None) -> OneStep:
    domain = model.view(family).description.domain
    if shape and len(shape) != len(domain.shape):
        raise OpmixError(f"--shape has {len(shape)} sizes, but {family} lives on a {domain}. Choose with --family.")
    return OneStep(model, family, domain.resized(shape or domain.shape))
