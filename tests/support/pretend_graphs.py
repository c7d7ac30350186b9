"""Graphs, streams and events of the pretend device, under the names of torch.cuda.

A replay is as blind as CUDA's: it runs the captured operations again, on the same memory and with the same numbers.
"""

import threading
from collections import Counter
from contextlib import contextmanager, nullcontext

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

MEMORY = 80 * 10**9
_LAUNCH, _KERNEL = 10, 1  # on the device's clock
kernels = Counter()
reads = Counter()
replays = Counter()  # "graphs", and the "kernels" among all that they ran
_thread = threading.local()


def capturing():
    """The graph that this thread is capturing, if any."""
    return getattr(_thread, "graph", None)


class CUDAGraph:
    def __init__(self):
        self.calls = []
        self.kernels = Counter()
        self.before = {}  # by address, each storage that the capture changed, and its bytes

    def run(self, operation, args, kwargs):
        """Record an operation on CPU tensors. It runs too, for the shapes of its results."""
        if torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        for argument, value in zip(operation._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                for storage in (tensor.untyped_storage() for tensor in _tensors(value)):
                    if storage.data_ptr() not in self.before:
                        self.before[storage.data_ptr()] = (_bytes(storage), _bytes(storage).clone())
        result = operation(*args, **kwargs)
        if not (operation.is_view or "empty" in operation.__name__ or "_unsafe_view" in operation.__name__):
            self.calls.append((operation, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs, result))))
        return result

    def undo(self):
        """A real capture runs nothing."""
        for now, before in self.before.values():
            now.copy_(before)
        self.before.clear()

    def replay(self):
        with torch.no_grad(), torch.utils._python_dispatch._disable_current_modes():
            for operation, args, kwargs, results in self.calls:
                fresh = operation(*args, **kwargs)
                if not operation._schema.is_mutable:
                    for result, values in zip(_tensors(results), _tensors(fresh), strict=True):
                        result.copy_(values)
        kernels.update(self.kernels)
        replays.update(graphs=1, kernels=self.kernels.total())


def _tensors(values):
    return [one for one in tree_leaves(values) if isinstance(one, torch.Tensor)]


def _bytes(storage):
    return torch.empty(0, dtype=torch.uint8).set_(storage)


@contextmanager
def graph(captured, pool=None, capture_error_mode="global"):
    _thread.graph = captured
    try:
        yield
    finally:
        _thread.graph = None
        with torch.utils._python_dispatch._disable_current_modes():
            captured.undo()


class Event:
    """Its clock counts launches and kernels, so that a comparison of times always ends the same way."""

    def __init__(self, enable_timing=False):
        self.time = None

    def record(self):
        launches = kernels.total() - replays["kernels"] + replays["graphs"]
        self.time = _LAUNCH * launches + _KERNEL * kernels.total()

    def synchronize(self):
        reads["event"] += 1

    def elapsed_time(self, end):
        return (end.time - self.time) / 1000


BACKEND = {
    "CUDAGraph": CUDAGraph,
    "Event": Event,
    "graph": graph,
    "graph_pool_handle": object,
    "current_stream": lambda: None,
    "stream": nullcontext,
    "synchronize": lambda: None,
    "empty_cache": lambda: None,
    "get_device_name": lambda: "pretend H100",
    "mem_get_info": lambda: (MEMORY, MEMORY),
}
