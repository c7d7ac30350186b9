"""Count the memory, the kernels and the arithmetic of operations, on real tensors or on those with only shapes."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from framework.kernels.calling import cpu_paths_on
from framework.kernels.operators import DEFINITIONS, register_flop_formulas, written_by

_AUTOCAST = (functional.linear, torch.mm, torch.bmm, torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.einsum)
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view")
_layouts: dict[Hashable, tuple[torch.Size, tuple[int, ...], torch.dtype]] = {}


class CostCounter(TorchDispatchMode):
    """Counts the memory, kernels and arithmetic of the operations within its block, on one type of device.

    Memory is that of the tensors which are made there, for as long as they live.
    Each of opmix's operators is one kernel, which reads its operands and writes its results once. With `as_cpu`,
    tensors that have only shapes take a CPU's paths, and an operator counts as the operations by which torch would do
    its work. A CPU does those in small tiles, so what they hold in passing is left out.
    """

    def __init__(self, device: str = "meta", as_cpu: bool = False) -> None:
        from torch.utils.flop_counter import flop_registry  # imports Triton

        super().__init__()
        register_flop_formulas()
        self.live = 0  # bytes, as are the next two
        self.peak = 0
        self.moved = 0  # read and written
        self.kernels = 0
        self.flops = 0  # of products of matrices
        self._formulas = flop_registry
        self._device = device
        self._as_cpu = as_cpu
        self._within_operator = False
        self._paths = ExitStack()

    def __enter__(self) -> "CostCounter":
        if self._as_cpu and not self._within_operator:
            self._paths.enter_context(cpu_paths_on("cpu", "meta"))
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        if not self._within_operator:
            self._paths.close()
        super().__exit__(*exception)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if self._as_cpu and operation in DEFINITIONS:
            return self._in_torch(operation, args)
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        result = _run_on_shapes(operation, args, kwargs or {}, tensors)
        inputs, outputs = (list(filter(self._counts, some)) for some in (tensors, tree_leaves(result)))
        known = {id(tensor.untyped_storage()) for tensor in inputs}
        for storage in (tensor.untyped_storage() for tensor in outputs):
            if id(storage) not in known:
                self.live += storage.nbytes()
                weakref.finalize(storage, self._free, storage.nbytes())
        if not self._within_operator:
            self.peak = max(self.peak, self.live)
        if outputs and not (operation.is_view or operation.__name__.startswith(_NO_KERNEL)):
            self.kernels += 1
            written = [args[place] for place in written_by(operation)] if operation in DEFINITIONS else []
            self.moved += sum(min(one.nbytes, one.untyped_storage().nbytes()) for one in (*inputs, *outputs, *written))
            name = operation.overloadpacket.__name__.removesuffix("_")
            out_of_place = getattr(getattr(torch.ops, operation.namespace), name, None)
            if out_of_place in self._formulas:
                self.flops += self._formulas[out_of_place](*args, out_val=result)
        return result

    def _in_torch(self, operation: Any, args: Sequence[Any]) -> Any:
        was_within, self._within_operator = self._within_operator, True
        try:
            with self:
                return DEFINITIONS[operation].in_torch(*args)
        finally:
            self._within_operator = was_within

    def _counts(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value.device.type == self._device

    def _free(self, size: int) -> None:
        self.live -= size


class MetaAutocast(TorchFunctionMode):
    """Applies the CPU's autocast to tensors that have only shapes, which torch does not."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in _AUTOCAST and torch.is_autocast_enabled("cpu"):
            args = tree_map_only(Tensor, lambda tensor: tensor.to(torch.get_autocast_dtype("cpu")), args)
        return function(*args, **kwargs or {})


def _run_on_shapes(operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: Sequence[Tensor]) -> Any:
    """The result of an operation whose tensors are `inputs`. torch works out shapes in slow Python, so keep them."""
    if operation.is_view or operation._schema.is_mutable or not inputs or not all(one.is_meta for one in inputs):
        return operation(*args, **kwargs)
    key = (operation, _signature(args), _signature(list(kwargs.items())))
    if key in _layouts:
        shape, strides, dtype = _layouts[key]
        return torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    result = operation(*args, **kwargs)
    is_tensor = isinstance(result, Tensor) and result.is_meta
    if is_tensor and all(result.untyped_storage() is not one.untyped_storage() for one in inputs):
        _layouts[key] = (result.shape, result.stride(), result.dtype)
    return result


def _signature(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return type(value).__name__, value  # 1, 1.0 and True are equal, but give results of different types
