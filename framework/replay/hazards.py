"""Watch a run of some work for what would break its capture as a CUDA graph, or make its replay wrong."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves

_COPIES = ("_to_copy", "copy_")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# torch has no tag for these. The first report to the host, and the others may go to MAGMA, which synchronises.
_WAITING_SOLVERS = (
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_matrix_exp"),
    *("_linalg_solve_ex", "linalg_lu_factor_ex", "linalg_inv_ex", "cholesky_solve"),
)


class Hazards(TorchDispatchMode):
    """Notes what the operations within its block do that a graph on `device` could not. It changes nothing.

    Attributes:
        found: Each hazard, in words.
        used: The tensors from before the block that it used, by id. A graph holds only their addresses.
        written: Those of them that it changed.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.found: list[str] = []
        self.used: dict[int, Tensor] = {}
        self.written: dict[int, Tensor] = {}
        self._device = device
        self._made: set[int] = set()  # the storages that the block has made

    def note(self, hazard: str) -> None:
        """Add a hazard, unless it is known."""
        if hazard not in self.found:
            self.found.append(hazard)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        inputs, outputs = _tensors((args, kwargs)), _tensors(result)
        if not any(map(self._is_here, (*inputs, *outputs))):
            return result
        if hazard := self._hazard_of(operation, args, kwargs or {}, [*inputs, *outputs]):
            self.note(f"{hazard} ({operation.overloadpacket.__name__})")
        self._made |= set(map(_storage, outputs)) - set(map(_storage, inputs))
        self.used |= self._from_before(inputs)
        self.written |= self._from_before(_tensors(list(_written_by(operation, args, kwargs or {}))))
        return result

    def _hazard_of(
        self, operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any], tensors: Sequence[Tensor]
    ) -> str | None:
        name = operation.overloadpacket.__name__
        # A single number on the host becomes an argument of a kernel, unless it is copied.
        on_host = [one for one in tensors if not self._is_here(one) and (one.ndim or name in _COPIES)]
        takes_seeds = torch.Tag.nondeterministic_seeded in operation.tags  # attention keeps its seed on the host
        if (on_host and not takes_seeds) or name == "lift_fresh":
            return "it copies between the host and the device"
        if name in _INDEXING:
            needs_values = any(index.dtype == torch.bool for index in _tensors(args[1]))
        else:
            needs_values = bool(_NEEDS_VALUES & set(operation.tags)) and kwargs.get("output_size") is None
        return "it waits for values from the device" if needs_values or name in _WAITING_SOLVERS else None

    def _from_before(self, tensors: Sequence[Tensor]) -> dict[int, Tensor]:
        return {id(one): one for one in tensors if self._is_here(one) and _storage(one) not in self._made}

    def _is_here(self, tensor: Tensor) -> bool:
        return tensor.device.type == self._device.type


def note_hazard(hazard: str) -> None:
    """Tell any `Hazards` that is watching of one that lies in Python, where it cannot see it."""
    for mode in _get_current_dispatch_mode_stack():
        if isinstance(mode, Hazards):
            mode.note(hazard)


def _tensors(values: Any) -> list[Tensor]:
    return [one for one in tree_leaves(values) if isinstance(one, Tensor)]


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _written_by(operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
    """The arguments that an operation changes in place."""
    for place, argument in enumerate(operation._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            yield args[place] if place < len(args) else kwargs.get(argument.name)
