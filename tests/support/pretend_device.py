"""A device that keeps its data on the CPU. It refuses mixed devices, counts kernels and reads, and captures graphs.

Importing this takes torch's one slot for a custom device for good, so it is used in a process of its own.
"""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.support.pretend_graphs import BACKEND, capturing, kernels, reads

_setup_privateuseone_for_python_backend(rename="pretend")
vars(torch.pretend).update(BACKEND)
torch.pretend.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
torch.__future__.set_swap_module_params_on_conversion(True)
DEVICE = torch.device("pretend", 0)
aten = torch.ops.aten
_COPIES = (aten._to_copy.default, aten.copy_.default)
_MAY_MIX = (*_COPIES, aten.index.Tensor)
_READS = (aten._local_scalar_dense.default, aten.nonzero.default, aten.masked_select.default, aten.equal.default)
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "_has_compatible", "is_same_size", "_record_function")


class Pretend(torch.Tensor):
    @staticmethod
    def __new__(cls, data):
        layout = {"strides": data.stride(), "storage_offset": data.storage_offset(), "dtype": data.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, data.shape, device=DEVICE, **layout)
        tensor.on_cpu = data
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def new_tensor(self, data):
        return torch.tensor(data, dtype=self.dtype).to(DEVICE)

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"Pretend({self.on_cpu!r})"


def _run(operation, args, kwargs):
    tensors = _tensors_in([*args, *kwargs.values()])
    is_here = any(isinstance(tensor, Pretend) for tensor in tensors)
    target = kwargs.get("device") or (args[0].device if operation is aten.copy_.default else None)
    lands_here = is_here if target is None else target.type == DEVICE.type
    if not (is_here or lands_here):
        return operation(*args, **kwargs)
    if operation not in _MAY_MIX and any(not isinstance(tensor, Pretend) and tensor.ndim for tensor in tensors):
        raise RuntimeError(f"{operation} was given tensors on two devices.")
    graph = capturing()
    is_read = operation in _READS or (operation in _COPIES and not lands_here and not kwargs.get("non_blocking"))
    crosses = operation in _MAY_MIX and not (lands_here and all(isinstance(tensor, Pretend) for tensor in tensors))
    if graph and (is_read or crosses):
        raise RuntimeError(f"{operation} is not permitted when the stream is capturing.")
    if is_read:
        reads[str(operation)] += 1
    elif not (operation.is_view or operation.__name__.startswith(_NO_KERNEL)):
        (graph.kernels if graph else kernels)[operation.__name__] += 1
    on_cpu = _on_cpu(args), {name: _on_cpu(value) for name, value in kwargs.items()}
    if operation is aten._to_copy.default:  # there is no memory to pin
        on_cpu[1].pop("non_blocking", None)
    result = graph.run(operation, *on_cpu) if graph else operation(*on_cpu[0], **on_cpu[1])
    if not lands_here or result is None:
        return result
    return return_and_correct_aliasing(operation, args, kwargs, _on_device(result))


# These three are several times quicker than torch's pytrees, and an operation takes no deeper ones.
def _tensors_in(value):
    if isinstance(value, (list, tuple)):
        return [tensor for part in value for tensor in _tensors_in(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def _on_device(value):
    if isinstance(value, (list, tuple)):
        return type(value)(map(_on_device, value))
    return Pretend(value) if isinstance(value, torch.Tensor) else value


def _on_cpu(value):
    if isinstance(value, (list, tuple)):
        return [_on_cpu(part) for part in value]
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.on_cpu if isinstance(value, Pretend) else value


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


@contextmanager
def pretending():
    """Within this block, tensors can be made on the device or moved to it."""
    with _Factories(), torch.autograd.set_multithreading_enabled(False):
        yield
