"""Write a step with torch.export or as ONNX. Each gives back what it wrote as a function, to be checked."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from framework.inference.exporting.one_step import OneStep

OUTPUT = "next_frame"
QUANTITIES = "quantities"  # a second output, if the family has any
Graph = Callable[..., Tensor | tuple[Tensor, ...]]


def outputs_of(step: OneStep) -> list[str]:
    """The names of a step's outputs."""
    return [OUTPUT, QUANTITIES] if step.quantities else [OUTPUT]


def require_onnx() -> None:
    """Refuse --onnx, with the command that mends it, if its libraries are missing."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise OpmixError(f"--onnx needs {', '.join(missing)}. In opmix's folder, run: pip install '.[onnx]'")


def traced(step: OneStep) -> torch.export.ExportedProgram:
    """Trace a step with torch.export, for any batch size."""
    example = step.example(2)
    step(*example)  # builds the basis, whose tables must be real and not traced
    batch = torch.export.Dim("batch", min=1)
    with _quiet(), _explained("traced for any batch size"):
        program = torch.export.export(step, example, dynamic_shapes=(tuple({0: batch} for _ in example),))
    program.example_inputs = None  # they would be saved as a pickle
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # the paths of this machine
    return program


def write_torch(program: torch.export.ExportedProgram, path: Path) -> Graph:
    """Write a .pt2 file, and return the graph as it reads back."""
    with _quiet():
        torch.export.save(program, path)
        return torch.export.load(path).module()


def write_onnx(program: torch.export.ExportedProgram, step: OneStep, path: Path) -> Graph:
    """Write an .onnx file, and return a function that runs it in ONNX Runtime."""
    import onnxruntime

    with _quiet(), _explained("written as ONNX"):
        converted = torch.onnx.export(
            program, input_names=list(step.inputs), output_names=outputs_of(step), dynamo=True, verbose=False
        )
        assert converted is not None
        converted.rename_axes({converted.model.graph.inputs[0].shape[0]: "batch"})  # type: ignore[index,dict-item]
        converted.save(path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        arrays = {name: values.numpy() for name, values in zip(step.inputs, inputs, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, arrays)))

    return run


@contextmanager
def _explained(attempt: str) -> Iterator[None]:
    """Turn an exporter's failure into a message. Other people's modules, such as UNO, may use what it cannot take."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise OpmixError(
            f"This model cannot be {attempt}, so nothing was written: {cause}\n"
            "It can be exported without --onnx and --torch-export."
        ) from None


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporters, which warn of their own internals, and of operators that no step uses."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
