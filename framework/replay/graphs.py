"""Run work through CUDA graphs: one for each shape of its inputs, and each only after it has proved itself."""

import gc
import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map_only, tree_unflatten

from data_tools.notices import Notice
from framework.replay.hazards import Hazards

logger = logging.getLogger(__name__)
Result = TypeVar("Result")
QUICK_PATH = "quick_path"  # the kind of notice
USES_BEFORE_REPLAY = 3  # the first builds tables, the second is watched and captured, and the third is compared
_BETWEEN_COMPARISONS = 8  # a graph is compared again whenever its uses have grown by this factor
_TOLERANCE = 1e-3  # the kernels are the same, but some add in no fixed order
_MOST_SHAPES = 256


def has_graphs(device: torch.device) -> bool:
    """Whether work on a device is queued, and can be captured."""
    return hasattr(torch.get_device_module(device), "CUDAGraph")


def log_notice(notice: Notice) -> None:
    """Tell the user of a notice. A job also records one that is a warning."""
    logger.log(logging.WARNING if notice.is_warning else logging.INFO, notice)


def cause_of(error: Exception) -> str:
    """An error's type and its first line."""
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"


class Refusal(NamedTuple):
    """Why some work runs without a graph."""

    work: str
    reason: str
    is_fault: bool  # its graph gave a wrong result

    def notice(self) -> Notice:
        """The same, for the user."""
        text = f"{self.work} runs without a CUDA graph, since {self.reason}."
        return Notice.warning(QUICK_PATH, text) if self.is_fault else Notice.note(QUICK_PATH, text)


@dataclass
class _Shape:
    """What is known of some work with inputs of one shape."""

    uses: int = 0
    next_comparison: int = USES_BEFORE_REPLAY
    is_refused: bool = False
    graph: Any = None
    outputs: Any = None  # where the graph leaves its result
    used: list[Tensor] = field(default_factory=list)  # so that no cache frees a table which the graph reads
    written: list[Tensor] = field(default_factory=list)


class Graphs:
    """The graphs of one device, which share their memory.

    `gather` returns every rank's value, among the ranks whose collectives the work holds. Those ranks must bring
    their shapes in the same pattern, and then take each decision together. With `is_quiet`, the `refusals` are
    not logged.
    """

    def __init__(
        self, device: torch.device, gather: Callable[[Any], list[Any]] = lambda own: [own], is_quiet: bool = False
    ) -> None:
        self.refusals: list[Refusal] = []
        self._device = device
        self._gather = gather
        self._is_quiet = is_quiet
        self._backend = torch.get_device_module(device)
        self._pool = self._backend.graph_pool_handle()
        self._shapes: dict[Hashable, _Shape] = {}
        self._buffers: dict[Hashable, Tensor] = {}  # for the inputs; graphs run one at a time, so they share these too

    def run(self, name: str, work: Callable[..., Result], *inputs: Any) -> Result:
        """`work(*inputs)`, by a graph if it can be. It may also change tensors that outlive it.

        The inputs are tensors on the device and hashable values, in tuples, lists and dicts; the result has only
        tensors. All else that the work depends on must be the same whenever its `name` is.
        """
        placed, structure = tree_flatten_with_path(inputs)
        forms = [(path, (one.shape, one.dtype) if isinstance(one, Tensor) else one) for path, one in placed]
        key = (name, *forms)
        if key not in self._shapes and len(self._shapes) >= _MOST_SHAPES:
            return work(*inputs)
        shape = self._shapes.setdefault(key, _Shape())
        shape.uses += 1
        if shape.is_refused or shape.uses == 1:
            return work(*inputs)
        leaves = [self._in_buffer(form, one) for form, (_, one) in zip(forms, placed, strict=True)]
        fixed = tree_unflatten(leaves, structure)
        if shape.graph is None:
            return self._run_and_capture(name, shape, lambda: work(*fixed))
        if shape.uses == shape.next_comparison:
            shape.next_comparison *= _BETWEEN_COMPARISONS
            return self._run_and_compare(name, shape, lambda: work(*fixed))
        return _replay(shape)

    def _in_buffer(self, form: Hashable, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if form not in self._buffers:
            self._buffers[form] = torch.empty_like(value)
        return self._buffers[form].copy_(value)

    def _run_and_capture(self, name: str, shape: _Shape, work: Callable[[], Result]) -> Result:
        """Do the work while watching it, and then capture it, which runs no kernel."""
        with Hazards(self._device) as hazards:
            result = tree_map_only(Tensor, Tensor.clone, work())
        if self._refuses(name, shape, next(iter(hazards.found), None)):
            return result
        shape.used, shape.written = list(hazards.used.values()), list(hazards.written.values())
        backend = self._backend
        shape.graph = backend.CUDAGraph()
        # Other threads may go on reading data, and NCCL's watchdog polling.
        capture = backend.graph(shape.graph, pool=self._pool, capture_error_mode="thread_local")
        failure = None
        gc.collect()  # or an old graph could be freed during the capture, which would end it
        try:
            with backend.stream(backend.current_stream()), capture:  # a failed capture would leave its stream current
                shape.outputs = work()
        except RuntimeError as error:
            failure = f"its capture failed ({cause_of(error)})"
        if self._refuses(name, shape, failure):
            self._pool = backend.graph_pool_handle()  # the old one may have ended with its last graph
        return result

    def _run_and_compare(self, name: str, shape: _Shape, work: Callable[[], Result]) -> Result:
        """Replay the graph, undo that, and do the work itself. On new inputs, that shows what a capture has frozen."""
        before = [one.detach().clone() for one in shape.written]
        replayed = [*tree_leaves(_replay(shape)), *(one.detach().clone() for one in shape.written)]
        with torch.no_grad():
            for tensor, values in zip(shape.written, before, strict=True):
                tensor.copy_(values)
        result = tree_map_only(Tensor, Tensor.clone, work())
        outputs = tree_leaves(result)
        agrees = _agree(replayed, [*outputs, *shape.written], [*map(torch.zeros_like, outputs), *before])
        mismatch = f"in use {shape.uses} its replay gave another result than the work itself"
        if shape.uses > USES_BEFORE_REPLAY:
            mismatch += f", as those after use {shape.uses // _BETWEEN_COMPARISONS} may have"
        if self._refuses(name, shape, None if agrees else mismatch, is_fault=True):
            self._pool = self._backend.graph_pool_handle()
        return result

    def _refuses(self, name: str, shape: _Shape, reason: str | None, is_fault: bool = False) -> bool:
        """Give up a shape's graph if any rank has a reason to, and say so."""
        if not (reason := next(filter(None, self._gather(reason)), None)):
            return False
        shape.is_refused = True
        shape.graph, shape.outputs, shape.used, shape.written = None, None, [], []
        if (refusal := Refusal(name, reason, is_fault)) not in self.refusals:
            self.refusals.append(refusal)
            if not self._is_quiet:
                log_notice(refusal.notice())
        return True


def _replay(shape: _Shape) -> Any:
    shape.graph.replay()
    return tree_map_only(Tensor, Tensor.clone, shape.outputs)  # the next graph may use their memory


@torch.no_grad()
def _agree(found: Sequence[Tensor], expected: Sequence[Tensor], before: Sequence[Tensor]) -> bool:
    """Whether each tensor is as expected, to a share of its change from `before`."""
    if len(found) != len(expected):
        return False
    errors, changes = (
        torch.stack([_distance(*pair) for pair in zip(some, expected, strict=True)]) for some in (found, before)
    )
    return bool((errors <= _TOLERANCE * changes.maximum(_TOLERANCE * changes.median())).all())


def _distance(first: Tensor, second: Tensor) -> Tensor:
    """The norm of a difference, in which values that are not finite count as zero."""
    first, second = (one.double().nan_to_num(0, 0, 0) for one in (first, second))
    return (first - second).norm()
