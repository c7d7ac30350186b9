"""The two ends of a spectral layer, which touch every point, with hand-written gradients.

Each works through the field in tiles that stay in cache, accumulates its GEMMs in place, and keeps one field for the
backward pass. `plain_entry` and `plain_exit` are the same in ordinary operations: the definition, and the path for
second derivatives, autocast and tracing.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from framework.bases.basis import along_lines

_TILE_BYTES = 2**18  # for each thread
_EPSILON = 1e-6
_gelu, _gelu_backward = torch.ops.aten.gelu.out, torch.ops.aten.gelu_backward.default


def can_fuse(v: Tensor) -> bool:
    is_traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    is_dual = torch.autograd.forward_ad._current_level >= 0
    return not (is_traced or is_dual or (not v.is_meta and torch.is_autocast_enabled(v.device.type)))


def product_of(v: Tensor, norm: bool, maps: Sequence[Tensor]) -> Tensor:
    """Π (A_i v + b_i), optionally with each factor's root mean square scaled to one. maps: A_1, b_1, A_2, …"""
    factors = [functional.linear(v, weight, bias) for weight, bias in zip(maps[::2], maps[1::2], strict=True)]
    product = functools.reduce(operator.mul, factors or [v])
    if not (norm and factors):
        return product
    return product * functools.reduce(operator.mul, map(_mean_square, factors)).rsqrt()


def _mean_square(factor: Tensor) -> Tensor:
    return torch.linalg.vector_norm(factor, dim=-1, keepdim=True).square() / factor.shape[-1] + _EPSILON


def plain_entry(v: Tensor, table: Tensor, norm: bool, *maps: Tensor) -> tuple[Tensor, Tensor]:
    return v.view_as(v), along_lines(table, product_of(v, norm, maps))


def plain_exit(v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool) -> Tensor:
    out = functional.gelu(functional.linear(v, weight, bias) + along_lines(table, lines))
    return v + out if residual else out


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


def _through_plain(plain: Callable[..., Any], arguments: Sequence[Any], gradients: Sequence[Tensor]) -> tuple[Any, ...]:
    """The gradients as a graph, to be differentiated again."""
    # Fresh views, so that an argument that was computed from another counts as independent of it.
    arguments = [a.view_as(a) if isinstance(a, Tensor) and a.requires_grad else a for a in arguments]
    wanted = [a for a in arguments if isinstance(a, Tensor) and a.requires_grad]
    outputs = plain(*arguments)
    pairs = [
        pair
        for pair in zip(outputs if isinstance(outputs, tuple) else [outputs], gradients, strict=True)
        if pair[0].requires_grad
    ]
    found = iter(torch.autograd.grad([o for o, _ in pairs], wanted, [g for _, g in pairs], create_graph=True))
    return tuple(next(found) if isinstance(a, Tensor) and a.requires_grad else None for a in arguments)


class Entry(torch.autograd.Function):
    """See `plain_entry`. It hands v on for `Exit` alone, whose gradient of it is then added to in place."""

    @staticmethod
    def forward(context: Any, v: Tensor, table: Tensor, norm: bool, *maps: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(v, table, *maps)
        context.norm = norm
        if not maps:
            return v.view_as(v), along_lines(table, v)
        tiles = _Tiles(v)
        out = v.new_empty(*v.shape[:-3], len(table), *v.shape[-2:])
        flat, by_line = tiles.flat(v), tiles.by_line(out)
        for lines, points, rows in tiles:
            first, *others = factors = _factors(flat[rows], maps)
            scale = functools.reduce(operator.mul, map(_mean_square, factors)).rsqrt_() if norm else None
            for factor in others if scale is None else (*others, scale):
                first.mul_(factor)
            _add_product(by_line[lines], table[:, points], first, keep=points.start > 0)
        return v.view_as(v), out

    @staticmethod
    def backward(context: Any, to_v: Tensor, to_lines: Tensor) -> tuple[Any, ...]:
        v, table, *maps = context.saved_tensors
        if torch.is_grad_enabled():
            return _through_plain(plain_entry, (v, table, context.norm, *maps), (to_v, to_lines))
        tiles, to_v = _Tiles(v), to_v.contiguous()
        flat, to_flat, by_line = tiles.flat(v), tiles.flat(to_v), tiles.by_line(to_lines).contiguous()
        if not maps:
            _add_product(tiles.by_line(to_v), table.T, by_line, keep=True)
            return to_v, None, None
        to_maps = [
            torch.zeros_like(part) if needed else None
            for part, needed in zip(maps, context.needs_input_grad[3:], strict=True)
        ]
        for lines, points, rows in tiles:
            own, to_own = flat[rows], to_flat[rows]
            to_product = torch.empty_like(own)
            _add_product(to_product, table.T[points], by_line[lines], keep=False)
            for index, to_factor in enumerate(_to_factors(_factors(own, maps), to_product, context.norm)):
                _to_linear(to_factor, own, *to_maps[2 * index : 2 * index + 2])
                to_own.addmm_(to_factor, maps[2 * index])
        return to_v, None, None, *to_maps


def _factors(rows: Tensor, maps: Sequence[Tensor]) -> list[Tensor]:
    return [torch.addmm(bias, rows, weight.T) for weight, bias in zip(maps[::2], maps[1::2], strict=True)]


def _to_factors(factors: list[Tensor], to_product: Tensor, norm: bool) -> list[Tensor]:
    squares = list(map(_mean_square, factors)) if norm else []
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


class Exit(torch.autograd.Function):
    """See `plain_exit`."""

    @staticmethod
    def forward(
        context: Any, v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool
    ) -> Tensor:
        tiles, is_training = _Tiles(v), any(context.needs_input_grad)
        out = v.new_empty(v.shape)
        before = v.new_empty(v.shape) if is_training else out
        flat, flat_before, flat_out, by_line = *map(tiles.flat, (v, before, out)), tiles.by_line(lines).contiguous()
        for own_lines, points, rows in tiles:
            own, own_out = flat[rows], flat_out[rows]
            summed = torch.addmm(bias, own, weight.T, out=flat_before[rows])
            _add_product(summed, table[points], by_line[own_lines], keep=True)
            _gelu(summed, out=own_out)
            if residual:
                own_out.add_(own)
        context.save_for_backward(v, lines, table, weight, bias, before)
        context.residual = residual
        return out

    @staticmethod
    def backward(context: Any, to_out: Tensor) -> tuple[Any, ...]:
        v, lines, table, weight, bias, before = context.saved_tensors
        if torch.is_grad_enabled():
            return _through_plain(plain_exit, (v, lines, table, weight, bias, context.residual), [to_out])
        tiles, to_v, to_lines = _Tiles(v), v.new_empty(v.shape), lines.new_empty(lines.shape)
        to_weight, to_bias = (
            torch.zeros_like(part) if context.needs_input_grad[at] else None for at, part in ((3, weight), (4, bias))
        )
        flat, flat_before, from_out, to_flat = map(tiles.flat, (v, before, to_out, to_v))
        by_line = tiles.by_line(to_lines)
        for own_lines, points, rows in tiles:
            incoming = from_out[rows]
            to_sum = _gelu_backward(incoming, flat_before[rows]).contiguous()
            _to_linear(to_sum, flat[rows], to_weight, to_bias)
            _add_product(by_line[own_lines], table.T[:, points], to_sum, keep=points.start > 0)
            torch.addmm(incoming, to_sum, weight, beta=int(context.residual), out=to_flat[rows])
        return to_v, to_lines, None, to_weight, to_bias, None
