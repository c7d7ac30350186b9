"""The layer's ends and their gradients in torch operations, on tiles that stay in cache, with GEMMs added in place."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from framework.kernels.layer_ends.plain import Maps, mean_square, multiply, rounded_for
from framework.kernels.layer_ends.sizes import Sizes, new_shares
from framework.kernels.tables import along_lines, contract

_TILE_BYTES = 2**18  # for each thread
_gelu, _gelu_backward = torch.ops.aten.gelu.out, torch.ops.aten.gelu_backward.default


class _Tiles:
    """Cuts a field into tiles that stay in cache: whole lines, or parts of a line that is too long."""

    def __init__(self, v: Tensor, width: int) -> None:
        self.length, self.batch = v.shape[-3:-1]
        self.count = math.prod(v.shape[:-3])
        points = _TILE_BYTES * torch.get_num_threads() // (self.batch * width * v.element_size())
        is_tiled = v.is_cpu and v.element_size() >= 4  # sums over tiles would lose too much in 16 bits
        self._points = max(points, 16) if is_tiled else self.count * self.length

    def __iter__(self) -> Iterator[tuple[slice, slice, slice]]:
        """Each tile's lines, its points within them, and its rows of a flat field."""
        lines = max(self._points // self.length, 1)
        part = self._points if 2 * self._points <= self.length else self.length
        for line in range(0, self.count, lines):
            last = min(line + lines, self.count) - 1
            for point in range(0, self.length, part):
                end = min(point + part, self.length)
                rows = slice((line * self.length + point) * self.batch, (last * self.length + end) * self.batch)
                yield slice(line, last + 1), slice(point, end), rows

    def flat(self, field: Tensor) -> Tensor:
        return field.reshape(-1, field.shape[-1])

    def by_line(self, values: Tensor) -> Tensor:
        return values.reshape(self.count, -1, self.batch * values.shape[-1])


def _add_product(out: Tensor, table: Tensor, values: Tensor, keep: bool) -> None:
    """Set `out` to table × values, or with `keep` add to it.

    out is (line, i, k) or its flat rows, table is (i, j), and values is (line, j, k) or its flat rows.
    """
    lines = len(out if out.ndim == 3 else values)
    out, values = out.view(lines, len(table), -1), values.view(lines, table.shape[1], -1).to(table.dtype)
    if out.dtype != table.dtype:
        (out.add_ if keep else out.copy_)(contract(table, values))
    elif lines == 1:
        out[0].addmm_(table, values[0], beta=int(keep))
    else:
        out.baddbmm_(table.expand(lines, -1, -1), values, beta=int(keep))


def enter(v: Tensor, table: Tensor, norm: bool, maps: Maps) -> Tensor:
    """Multiply the factors of v (*space, batch, width), and analyse the product along its lines by `table`."""
    if not maps:
        return along_lines(table, v.to(table.dtype)).contiguous()
    if maps[0].ndim > 2:
        return torch.stack([enter(one, table, norm, own) for one, *own in zip(v, *maps, strict=True)])
    maps = rounded_for(v, maps)
    width = len(maps[0])
    tiles = _Tiles(v, width)
    out = table.new_empty(*v.shape[:-3], len(table), v.shape[-2], width)
    flat = tiles.flat(v)
    by_line = tiles.by_line(out)
    for lines, points, rows in tiles:
        first, *others = factors = _factors(flat[rows], maps)
        scale = multiply(map(mean_square, factors)).rsqrt_() if norm else None
        for factor in others if scale is None else (*others, scale):
            first.mul_(factor)
        _add_product(by_line[lines], table[:, points], first, keep=points.start > 0)
    return out


def enter_backward(
    v: Tensor, table: Tensor, norm: bool, maps: Maps, grad_lines: Tensor, grad_v: Tensor, shares: int
) -> Tensor:
    """Add `enter`'s part to `grad_v`, and return the shares of the maps' gradients."""
    Sizes.of(v, table.shape[::-1], maps).check(v, grad_lines, grad_v=grad_v)
    gradients = _enter_backward(table, norm, shares > 0, v, grad_lines, grad_v, *rounded_for(v, maps))
    return _as_shares(gradients, v, maps, shares)


def _enter_backward(
    table: Tensor, norm: bool, learns: bool, v: Tensor, grad_lines: Tensor, grad_v: Tensor, *maps: Tensor
) -> list[Tensor]:
    if maps and maps[0].ndim > 2:
        experts = zip(v, grad_lines, grad_v, *maps, strict=True)
        return _stacked([_enter_backward(table, norm, learns, *own) for own in experts])
    width = grad_lines.shape[-1]
    tiles = _Tiles(v, width)
    flat, grad_flat = map(tiles.flat, (v, grad_v))
    by_line = tiles.by_line(grad_lines)
    if not maps:
        _add_product(tiles.by_line(grad_v), table.T, by_line, keep=True)
        return []
    grad_maps = [part.new_zeros(part.shape) for part in maps if learns]
    for lines, points, rows in tiles:
        tile, grad_tile = flat[rows], grad_flat[rows]
        grad_product = tile.new_empty(len(tile), width)
        _add_product(grad_product, table.T[points], by_line[lines], keep=False)
        for index, grad_factor in enumerate(_factor_gradients(_factors(tile, maps), grad_product, norm)):
            _add_linear_gradients(grad_factor, tile, grad_maps[2 * index : 2 * index + 2])
            grad_tile.addmm_(grad_factor, maps[2 * index])
    return grad_maps


def _stacked(by_expert: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Each of the experts' results, with the experts along a new first axis."""
    return [torch.stack(some) for some in zip(*by_expert, strict=True)]


def _as_shares(gradients: Sequence[Tensor], v: Tensor, maps: Maps, count: int) -> Tensor:
    """The gradients in the first of `count` shares."""
    shares = new_shares(v, maps, count)
    if gradients:
        torch.cat([gradient.flatten().to(shares.dtype) for gradient in gradients], out=shares[0])
    if count > 1:
        shares[1:].zero_()
    return shares


def _factors(rows: Tensor, maps: Maps) -> list[Tensor]:
    return [torch.addmm(bias, rows, weight.T) for weight, bias in zip(maps[::2], maps[1::2], strict=True)]


def _factor_gradients(factors: list[Tensor], grad_product: Tensor, norm: bool) -> list[Tensor]:
    """Each factor's gradient from that of their product, which may be overwritten."""
    squares = list(map(mean_square, factors)) if norm else []
    if norm:
        grad_product.mul_(multiply(squares).rsqrt())
    gradients = [multiply([grad_product, *factors[:at], *factors[at + 1 :]]) for at in range(len(factors))]
    if norm:
        along = torch.linalg.vecdot(gradients[0], factors[0]).unsqueeze(-1)
        for gradient, factor, square in zip(gradients, factors, squares, strict=True):
            gradient.addcmul_(factor, along / square, value=-1 / factor.shape[-1])
    return gradients


def _add_linear_gradients(grad_out: Tensor, rows: Tensor, gradients: Sequence[Tensor]) -> None:
    """Add to the gradients of a weight and a bias, if there are any."""
    if gradients:
        gradients[0].addmm_(grad_out.T, rows)
        gradients[1].add_(grad_out.sum(0))


def leave(
    v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool, keeps: bool
) -> tuple[Tensor, Tensor]:
    """The layer's output, and if it `keeps` one, the field before the GELU."""
    if weight.ndim > 2:
        experts = zip(v, lines, weight, bias, strict=True)
        out, kept = _stacked([leave(*own[:2], table, *own[2:], residual, keeps) for own in experts])
        return out, kept
    weight, bias = rounded_for(v, (weight, bias))
    tiles = _Tiles(v, len(weight))
    out = v.new_empty(*v.shape[:-1], len(weight))
    before = torch.empty_like(out) if keeps else out
    flat, flat_before, flat_out = map(tiles.flat, (v, before, out))
    by_line = tiles.by_line(lines)
    for tile_lines, points, rows in tiles:
        tile = flat[rows]
        summed = torch.addmm(bias, tile, weight.T, out=flat_before[rows])
        _add_product(summed, table[points], by_line[tile_lines], keep=True)
        activated = _gelu(summed, out=flat_out[rows])
        if residual:
            activated.add_(tile)
    return out, before if keeps else out.new_empty(*out.shape[:-1], 0)


def leave_backward(
    v: Tensor,
    lines: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: bool,
    kept: Tensor | None,
    grad_out: Tensor,
    shares: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of v and the lines, and the shares of those of the weight and the bias."""
    if kept is None:
        kept = leave(v, lines, table, weight, bias, False, True)[1]
    grad_v, grad_lines, *gradients = _leave_backward(
        table, residual, shares > 0, v, kept, grad_out, *rounded_for(v, [weight])
    )
    return grad_v, grad_lines, _as_shares(gradients, v, (weight, bias), shares)


def _leave_backward(
    table: Tensor, residual: bool, learns: bool, v: Tensor, kept: Tensor, grad_out: Tensor, weight: Tensor
) -> list[Tensor]:
    if weight.ndim > 2:
        experts = zip(v, kept, grad_out, weight, strict=True)
        return _stacked([_leave_backward(table, residual, learns, *own) for own in experts])
    tiles = _Tiles(v, len(weight))
    grad_v = v.new_empty(v.shape)
    grad_lines = table.new_empty(*v.shape[:-3], table.shape[1], v.shape[-2], len(weight))
    gradients = [weight.new_zeros(weight.shape), weight.new_zeros(len(weight))] if learns else []
    flat, flat_before, flat_grad_out, flat_grad_v = map(tiles.flat, (v, kept, grad_out, grad_v))
    by_line = tiles.by_line(grad_lines)
    for tile_lines, points, rows in tiles:
        incoming = flat_grad_out[rows]
        grad_sum = _gelu_backward(incoming, flat_before[rows])
        _add_linear_gradients(grad_sum, flat[rows], gradients)
        _add_product(by_line[tile_lines], table.T[:, points], grad_sum, keep=points.start > 0)
        if residual:
            torch.addmm(incoming, grad_sum, weight, out=flat_grad_v[rows])
        else:
            torch.mm(grad_sum, weight, out=flat_grad_v[rows])
    return [grad_v, grad_lines, *gradients]
