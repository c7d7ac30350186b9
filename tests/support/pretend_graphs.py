"""Graphs, streams and events of the pretend device, under the names of torch.cuda.

A replay is as blind as CUDA's: it runs the captured operations again, on the same memory and with the same numbers.
"""

import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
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
        if torch.Tag.inplace_view in operation.tags or operation.namespace == "profiler":
            return operation(*args, **kwargs)
        for argument, value in zip(operation._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                for storage in (tensor.untyped_storage() for tensor in _tensors(value)):
                    if storage.data_ptr() not in self.before:
                        self.before[storage.data_ptr()] = (_bytes(storage), _bytes(storage).clone())
        result = _finished(operation(*args, **kwargs))
        if not (operation.is_view or "empty" in operation.__name__ or "_unsafe_view" in operation.__name__):
            self.calls.append((operation, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs, result))))
        return result

    def undo(self):
        """A real capture runs nothing."""
        for now, before in self.before.values():
            now.copy_(before)
        self.before.clear()

    def replay(self):
        with torch.no_grad(), _disable_current_modes():
            for operation, args, kwargs, results in self.calls:
                fresh = _finished(operation(*args, **kwargs))
                for result, values in zip(_tensors(results), _tensors(fresh), strict=True):
                    if result.data_ptr() != values.data_ptr():
                        result.copy_(values)
        kernels.update(self.kernels)
        replays.update(graphs=1, kernels=self.kernels.total())


def _tensors(values):
    return [one for one in tree_leaves(values) if isinstance(one, torch.Tensor)]


def _finished(result):
    """The result of an operation, once any collective that it has started is over. gloo copies as it is waited for."""

    def over(work):
        torch.distributed.Work.unbox(work).wait()
        nothing = torch.futures.Future()
        nothing.set_result([])
        return torch._C._distributed_c10d._create_work_from_future(nothing).boxed()

    return tree_map_only(torch.ScriptObject, over, result)


def _bytes(storage):
    return torch.empty(0, dtype=torch.uint8).set_(storage)


@contextmanager
def graph(captured, pool=None, capture_error_mode="global"):
    _thread.graph = captured
    try:
        yield
    finally:
        _thread.graph = None
        with _disable_current_modes():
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
    "Stream": object,
    "graph": graph,
    "graph_pool_handle": object,
    "current_stream": lambda: None,
    "stream": nullcontext,
    "synchronize": lambda: None,
    "empty_cache": lambda: None,
    "get_device_name": lambda: "pretend H100",
    "mem_get_info": lambda: (MEMORY, MEMORY),
}


class _Recording(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return capturing().run(operation, args, kwargs or {})


@contextmanager
def _graph_on_the_cpu(captured, **options):
    with graph(captured, **options), _Recording():
        yield


class _EventOnTheCpu(Event):
    """By its clock, whatever replays a graph is quicker."""

    def record(self):
        self.time = replays["graphs"]

    def elapsed_time(self, end):
        return 1 / (1 + end.time - self.time)


def graphs_on_the_cpu():
    """A block in which the CPU has these graphs, so that they can meet gloo's collectives and ZeRO."""
    return mock.patch.multiple(
        torch.cpu, create=True, **BACKEND | {"graph": _graph_on_the_cpu, "Event": _EventOnTheCpu}
    )
