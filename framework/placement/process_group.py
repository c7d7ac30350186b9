"""A process group and its collectives, on tensor shards that may be of unequal size."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

# Newer releases of torch have renamed these two.
_ALL_GATHER = getattr(distributed, "all_gather_single", distributed.all_gather_into_tensor)
_REDUCE_SCATTER = getattr(distributed, "reduce_scatter_single", distributed.reduce_scatter_tensor)
CALLS = "calls"


class Pending(NamedTuple):
    """A collective that has been started. Every rank must wait for it, and only once."""

    result: Callable[[], Tensor]
    work: Any = None  # torch's handle; None if nothing travels

    def wait(self) -> Tensor:
        """The result. On a GPU it is the stream that waits for it, and not the host."""
        if self.work is not None:
            self.work.wait()
        return self.result()


@dataclass(frozen=True, eq=False)
class ProcessGroup:
    """Ranks that communicate. The default is one process, whose collectives do nothing.

    Tensors are sharded along their first axis, and `sizes` holds the length of each rank's shard. Each collective
    adds the bytes that this rank sends on a ring to `traffic[purpose]`, and one to `traffic[CALLS]`.
    """

    size: int = 1
    rank: int = 0
    torch_group: Any = None  # without one, the group only counts what it would send
    traffic: Counter[str] = field(default_factory=Counter)

    def shard_range(self, count: int, rank: int | None = None) -> range:
        """The part of range(count) that this rank, or another, takes. Earlier ranks take the remainder."""
        rank = self.rank if rank is None else rank
        size, extra = divmod(count, self.size)
        start = rank * size + min(rank, extra)
        return range(start, start + size + (rank < extra))

    def shard_sizes(self, count: int) -> list[int]:
        """How many of `count` items each rank takes."""
        return [len(self.shard_range(count, rank)) for rank in range(self.size)]

    def local_shard(self, whole: Tensor, sizes: Sequence[int]) -> Tensor:
        """This rank's shard of a tensor that it holds whole. Nothing is sent."""
        return whole.narrow(0, sum(sizes[: self.rank]), sizes[self.rank])

    def all_reduce(self, values: Tensor, purpose: str) -> Tensor:
        """The sum of `values` over the ranks."""
        if self.size == 1:
            return values
        total = values.clone(memory_format=torch.contiguous_format)
        self.traffic[purpose] += 2 * total.nbytes * (self.size - 1) // self.size
        return Pending(lambda: total, self._start(distributed.all_reduce, total)).wait()

    def all_gather(self, shard: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
        """Every rank's shard, joined."""
        return shard if self.size == 1 else self.start_all_gather(shard, sizes, purpose).wait()

    def start_all_gather(self, shard: Tensor, sizes: Sequence[int], purpose: str) -> Pending:
        """Start `all_gather`, and leave this rank free to compute."""
        whole = shard.new_empty(self.size * max(sizes), *shard.shape[1:])
        self.traffic[purpose] += whole.nbytes // self.size * (self.size - 1)

        def without_padding() -> Tensor:
            if min(sizes) == max(sizes):
                return whole
            return torch.cat([whole.narrow(0, rank * max(sizes), size) for rank, size in enumerate(sizes)])

        return Pending(without_padding, self._start(_ALL_GATHER, whole, _padded(shard, max(sizes))))

    def reduce_scatter(self, whole: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
        """This rank's shard of the sum of `whole` over the ranks."""
        return whole if self.size == 1 else self.start_reduce_scatter(whole, sizes, purpose).wait()

    def start_reduce_scatter(self, whole: Tensor, sizes: Sequence[int], purpose: str) -> Pending:
        """Start `reduce_scatter`, and leave this rank free to compute."""
        if min(sizes) < max(sizes):
            whole = torch.cat([_padded(shard, max(sizes)) for shard in whole.split(list(sizes))])
        total = whole.new_empty(max(sizes), *whole.shape[1:])
        self.traffic[purpose] += total.nbytes * (self.size - 1)
        return Pending(lambda: total[: sizes[self.rank]], self._start(_REDUCE_SCATTER, total, whole.contiguous()))

    def all_gather_object(self, value: Any) -> list[Any]:
        """Every rank's Python value, in the order of the ranks."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, group=self.torch_group)
        return values

    def barrier(self) -> None:
        """Wait until every rank has come here."""
        self.all_gather_object(None)

    def _start(self, collective: Callable[..., Any], *tensors: Tensor) -> Any:
        self.traffic[CALLS] += 1
        return None if self.torch_group is None else collective(*tensors, group=self.torch_group, async_op=True)


def _padded(values: Tensor, size: int) -> Tensor:
    if len(values) == size:
        return values.contiguous()
    return torch.cat([values, values.new_zeros(size - len(values), *values.shape[1:])])
