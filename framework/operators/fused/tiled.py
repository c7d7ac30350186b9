"""The layer's ends and their gradients in torch operations, on tiles that stay in cache, with GEMMs added in place."""

import functools
import operator
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from framework.bases.basis import along_lines
from framework.operators.fused.plain import mean_square

_TILE_BYTES = 2**18  # for each thread
_gelu, _gelu_backward = torch.ops.aten.gelu.out, torch.ops.aten.gelu_backward.default


class _Tiles:
    """Whole lines; or where one line is too long, stretches of it."""

    def __init__(self, v: Tensor) -> None:
        self.length, self.batch, self.channels = v.shape[-3:]
        self.count = v.numel() // (self.length * self.batch * self.channels)
        points = _TILE_BYTES * torch.get_num_threads() // (self.batch * self.channels * v.element_size())
        self._points = max(points, 16) if v.device.type == "cpu" else self.count * self.length

    def __iter__(self) -> Iterator[tuple[slice, slice, slice]]:
        """Each tile's lines, its points within them, and its rows of a flat field."""
        lines, stretch = (
            max(self._points // self.length, 1),
            self._points if 2 * self._points <= self.length else self.length,
        )
        for line in range(0, self.count, lines):
            last = min(line + lines, self.count) - 1
            for point in range(0, self.length, stretch):
                end = min(point + stretch, self.length)
                rows = slice((line * self.length + point) * self.batch, (last * self.length + end) * self.batch)
                yield slice(line, last + 1), slice(point, end), rows

    def flat(self, field: Tensor) -> Tensor:
        return field.reshape(-1, self.channels)

    def by_line(self, values: Tensor) -> Tensor:
        return values.reshape(self.count, -1, self.batch * self.channels)


def _add_product(out: Tensor, table: Tensor, values: Tensor, keep: bool) -> None:
    """out (line, i, k), or its flat rows, gets table (i, j) with values (line, j, k), or its flat rows."""
    lines = len(out if out.ndim == 3 else values)
    out, values = out.view(lines, len(table), -1), values.view(lines, table.shape[1], -1)
    if lines == 1:
        out[0].addmm_(table, values[0], beta=int(keep))
    else:
        out.baddbmm_(table.expand(lines, -1, -1), values, beta=int(keep))


def enter(v: Tensor, table: Tensor, norm: bool, maps: Sequence[Tensor]) -> Tensor:
    if not maps:
        return along_lines(table, v)
    tiles = _Tiles(v)
    out = v.new_empty(*v.shape[:-3], len(table), *v.shape[-2:])
    flat, by_line = tiles.flat(v), tiles.by_line(out)
    for lines, points, rows in tiles:
        first, *others = factors = _factors(flat[rows], maps)
        scale = functools.reduce(operator.mul, map(mean_square, factors)).rsqrt_() if norm else None
        for factor in others if scale is None else (*others, scale):
            first.mul_(factor)
        _add_product(by_line[lines], table[:, points], first, keep=points.start > 0)
    return out


def enter_backward(
    v: Tensor, table: Tensor, norm: bool, maps: Sequence[Tensor], to_v: Tensor, to_lines: Tensor, learns: bool
) -> Sequence[Tensor | None]:
    """Adds to `to_v`, and returns the gradients of the maps, if any of them `learns`."""
    tiles = _Tiles(v)
    flat, to_flat, by_line = tiles.flat(v), tiles.flat(to_v), tiles.by_line(to_lines)
    if not maps:
        _add_product(tiles.by_line(to_v), table.T, by_line, keep=True)
        return []
    to_maps = [torch.zeros_like(part) if learns else None for part in maps]
    for lines, points, rows in tiles:
        own, to_own = flat[rows], to_flat[rows]
        to_product = torch.empty_like(own)
        _add_product(to_product, table.T[points], by_line[lines], keep=False)
        for index, to_factor in enumerate(_to_factors(_factors(own, maps), to_product, norm)):
            _to_linear(to_factor, own, *to_maps[2 * index : 2 * index + 2])
            to_own.addmm_(to_factor, maps[2 * index])
    return to_maps


def _factors(rows: Tensor, maps: Sequence[Tensor]) -> list[Tensor]:
    return [torch.addmm(bias, rows, weight.T) for weight, bias in zip(maps[::2], maps[1::2], strict=True)]


def _to_factors(factors: list[Tensor], to_product: Tensor, norm: bool) -> list[Tensor]:
    squares = list(map(mean_square, factors)) if norm else []
    if norm:
        to_product.mul_(functools.reduce(operator.mul, squares).rsqrt())
    gradients = [
        functools.reduce(operator.mul, factors[:at] + factors[at + 1 :], to_product) for at in range(len(factors))
    ]
    if norm:
        along = torch.linalg.vecdot(gradients[0], factors[0]).unsqueeze(-1)
        for gradient, factor, square in zip(gradients, factors, squares, strict=True):
            gradient.addcmul_(factor, along / square, value=-1 / factor.shape[-1])
    return gradients


def _to_linear(to_out: Tensor, rows: Tensor, to_weight: Tensor | None, to_bias: Tensor | None) -> None:
    if to_weight is not None:
        to_weight.addmm_(to_out.T, rows)
    if to_bias is not None:
        to_bias.add_(to_out.sum(0))


def leave(
    v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool, is_training: bool
) -> tuple[Tensor, Tensor]:
    """The layer's output, and the field that `leave_backward` needs."""
    tiles, out = _Tiles(v), v.new_empty(v.shape)
    before = v.new_empty(v.shape) if is_training else out
    flat, flat_before, flat_out, by_line = *map(tiles.flat, (v, before, out)), tiles.by_line(lines)
    for own_lines, points, rows in tiles:
        own, own_out = flat[rows], flat_out[rows]
        summed = torch.addmm(bias, own, weight.T, out=flat_before[rows])
        _add_product(summed, table[points], by_line[own_lines], keep=True)
        _gelu(summed, out=own_out)
        if residual:
            own_out.add_(own)
    return out, before


def leave_backward(
    v: Tensor, kept: Tensor, table: Tensor, weight: Tensor, residual: bool, to_out: Tensor, learns: bool
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The gradients of v, the lines, the weight and the bias."""
    tiles, to_v, to_lines = _Tiles(v), v.new_empty(v.shape), v.new_empty(*v.shape[:-3], table.shape[1], *v.shape[-2:])
    to_weight, to_bias = (torch.zeros_like(weight), v.new_zeros(len(weight))) if learns else (None, None)
    flat, flat_before, from_out, to_flat = map(tiles.flat, (v, kept, to_out, to_v))
    by_line = tiles.by_line(to_lines)
    for own_lines, points, rows in tiles:
        incoming = from_out[rows]
        to_sum = _gelu_backward(incoming, flat_before[rows])
        _to_linear(to_sum, flat[rows], to_weight, to_bias)
        _add_product(by_line[own_lines], table.T[:, points], to_sum, keep=points.start > 0)
        torch.addmm(incoming, to_sum, weight, beta=int(residual), out=to_flat[rows])
    return to_v, to_lines, to_weight, to_bias
