"""Which elements of a group of weights each data rank's optimiser is handed, under each ZeRO stage."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from framework.placement.process_group import ProcessGroup


class Piece(NamedTuple):
    """The `elements` of a flattened weight that this rank updates, and where they `start` in its flat partition."""

    elements: range
    start: int


@dataclass(frozen=True)
class ZeroPartition:
    """This rank's part of a group of weights.

    *Local* tensors are laid out as the optimiser's parameters are: one flat tensor of `size` under ZeRO, and with no
    `pieces` one tensor for each weight. Gradients and moments are laid out alike.
    """

    shapes: Sequence[torch.Size]
    data: ProcessGroup
    pieces: Sequence[Piece] = ()
    size: int = 0

    @classmethod
    def of_flat_buffer(
        cls, shapes: Sequence[torch.Size], offsets: Sequence[int], size: int, data: ProcessGroup
    ) -> "ZeroPartition":
        """The partition of ZeRO-1 and 2: the weights lie at `offsets` in one buffer, and each rank has `size` of it."""
        pieces = []
        for shape, offset in zip(shapes, offsets, strict=True):
            first = data.rank * size - offset
            elements = range(shape.numel())[max(first, 0) : max(first + size, 0)]
            pieces.append(Piece(elements, min(max(-first, 0), size)))
        return cls(shapes, data, pieces, size)

    @classmethod
    def of_sharded_weights(cls, shapes: Sequence[torch.Size], data: ProcessGroup) -> "ZeroPartition":
        """The partition of ZeRO-3: each weight is padded and cut into equal shards."""
        lengths = [math.ceil(shape.numel() / data.size) for shape in shapes]
        starts = itertools.accumulate(lengths, initial=0)
        pieces = [
            Piece(range(shape.numel())[data.rank * length :][:length], start)
            for shape, length, start in zip(shapes, lengths, starts, strict=False)
        ]
        return cls(shapes, data, pieces, sum(lengths))

    def zeros(self, device: torch.device) -> list[Tensor]:
        """Local tensors of zeros."""
        return [torch.zeros(shape, device=device) for shape in ([(self.size,)] if self.pieces else self.shapes)]

    def view(self, local: Sequence[Tensor], number: int) -> Tensor:
        """What local tensors hold of one weight."""
        if not self.pieces:
            return local[number]
        if local[0].numel() != self.size:
            raise RuntimeError("This version of DeepSpeed divides the weights in a way that opmix does not know.")
        piece = self.pieces[number]
        return local[0].narrow(0, piece.start, len(piece.elements))

    def own(self, whole: Tensor, number: int) -> Tensor:
        """The part of a whole tensor that corresponds to `view`."""
        if not self.pieces:
            return whole
        elements = self.pieces[number].elements
        return whole.flatten()[elements.start : elements.stop]

    def gather(self, local: Sequence[Tensor], numbers: Sequence[int]) -> list[Tensor]:
        """Some weights' whole tensors, in one collective. All the data ranks make this call together."""
        if not self.pieces:
            return [local[number] for number in numbers]
        sizes = [self.shapes[number].numel() for number in numbers]
        flat = local[0].new_zeros(sum(sizes))
        for number, whole in zip(numbers, flat.split(sizes), strict=True):
            self.own(whole, number).copy_(self.view(local, number))
        wholes = self.data.all_reduce(flat, "optimiser").split(sizes)
        return [whole.view(self.shapes[number]) for number, whole in zip(numbers, wholes, strict=True)]
