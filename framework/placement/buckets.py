"""Sum the gradients of many weights over ranks, in a few flat buckets."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from framework.placement.process_group import ProcessGroup

BUCKET = 2**23  # elements


class HeldGradient(NamedTuple):
    """The `values` that this rank holds of a gradient of `size` elements, from the element `start` on."""

    values: Tensor
    start: int
    size: int


def all_reduce_in_buckets(gradients: Sequence[HeldGradient], groups: Mapping[str, ProcessGroup]) -> None:
    """Replace each gradient by its sum over all the `groups`, which are keyed by the purpose of their traffic.

    All ranks give gradients of the same sizes. An element that a rank does not hold counts as zero there.
    """
    for bucket in _buckets(gradients):
        flat = bucket[0].values.new_zeros(sum(gradient.size for gradient in bucket))
        held = [gradient.values for gradient in bucket]
        torch._foreach_copy_(_places(flat, bucket), held)
        for purpose, group in groups.items():
            flat = group.all_reduce(flat, purpose)
        torch._foreach_copy_(held, _places(flat, bucket))


def _buckets(gradients: Sequence[HeldGradient]) -> Iterator[Sequence[HeldGradient]]:
    """Runs of gradients with at most `BUCKET` elements in all. A larger gradient has a bucket of its own."""
    first = filled = 0
    for number, gradient in enumerate(gradients):
        if filled and filled + gradient.size > BUCKET:
            yield gradients[first:number]
            first, filled = number, 0
        filled += gradient.size
    if filled:
        yield gradients[first:]


def _places(flat: Tensor, bucket: Sequence[HeldGradient]) -> list[Tensor]:
    offsets = itertools.accumulate((gradient.size for gradient in bucket), initial=0)
    return [
        flat.narrow(0, offset + start, values.numel()).view_as(values)
        for (values, start, _), offset in zip(bucket, offsets, strict=False)
    ]
