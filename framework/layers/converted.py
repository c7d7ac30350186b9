"""neuraloperator's trained FNOs on opmix's layers: their modes, their network, and how their weights are read."""

import copy
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Axis
from framework.bases.basis import Kind, Transform
from framework.bases.grid import GridBasis
from framework.bases.waves import Gemm, Waves
from framework.layers.spectral import SpectralLayer

_NORMS = ("GroupNorm", "InstanceNorm", "BatchNorm")
_AGREEMENT = 1e-3  # of the two outputs on a probe, relative to their size: far above rounding, far below any fault


def converted_kind(stored: tuple[int, ...]) -> Kind:
    """The kind for weights with so many modes along each axis."""
    return Kind("converted", math.prod(stored), complex=True, coordinates=0, wraps=(True,) * len(stored))


class _ChosenWaves(Waves):
    """The Fourier modes with the given wavenumbers, on a periodic axis of `size` points."""

    def __init__(self, size: int, numbers: np.ndarray, is_last: bool) -> None:
        axis = Axis("x", size)
        super().__init__(axis, size, not is_last, axis)
        self.numbers = numbers
        self.half_waves = 2 * numbers
        self.multiplicities = 1 + (is_last & (2 * numbers % size > 0))


class _ShiftingGemm(Gemm):
    """A transform that analyses with one set of waves, and synthesises with another."""

    def __init__(self, analysed: Waves, synthesised: Waves, like: Tensor) -> None:
        super().__init__(analysed, like)
        self._onto = Gemm(synthesised, like)

    def synthesise(self, values: Tensor, derivative: int | None = None) -> Tensor:
        return self._onto.synthesise(values)


class ConvertedBasis(GridBasis):
    """`used` of the `stored` modes along each axis, or fewer on a coarse grid. It only analyses and synthesises.

    With `shifts_odd`, an axis of odd size other than the last moves each wave down by one, as neuraloperator 2.0 does.
    """

    def __init__(
        self, shape: tuple[int, ...], used: tuple[int, ...], stored: tuple[int, ...], shifts_odd: bool, like: Tensor
    ) -> None:
        self._shape = shape
        self._waves = []
        self._transforms = []
        self.kind = converted_kind(stored)
        places = []
        for axis, size in enumerate(shape):
            is_last = axis == len(shape) - 1
            count = min(used[axis], size // 2 + 1 if is_last else size)
            places.append(np.arange(count) + (0 if is_last else (stored[axis] - count) // 2))
            numbers = np.arange(count) - (0 if is_last else count // 2)
            waves = _ChosenWaves(size, numbers, is_last)
            self._waves.append(waves)
            if shifts_odd and size % 2 and not is_last:
                self._transforms.append(_ShiftingGemm(waves, _ChosenWaves(size, numbers - 1, is_last=False), like))
            else:
                self._transforms.append(Gemm(waves, like))
        self.mode_numbers = torch.from_numpy(np.ravel_multi_index(np.ix_(*places), stored).ravel()).to(like.device)
        self.eigenvalues = like.new_zeros(len(self.mode_numbers))


@functools.lru_cache(maxsize=16)
@torch.inference_mode(False)
def converted_basis(
    shape: tuple[int, ...],
    used: tuple[int, ...],
    stored: tuple[int, ...],
    shifts_odd: bool,
    device: torch.device,
    dtype: torch.dtype,
) -> ConvertedBasis:
    """The basis of a grid, built once."""
    return ConvertedBasis(shape, used, stored, shifts_odd, torch.empty(0, device=device, dtype=dtype))


class Pointwise(nn.Module):
    """neuraloperator's channel MLP: linear maps with an activation between each two, and dropout after each."""

    def __init__(self, mlp: Any) -> None:
        super().__init__()
        self.maps = nn.ModuleList(map(_linear, mlp.fcs))
        self.activation = copy.deepcopy(mlp.non_linearity)
        self.dropout = mlp.dropout[0].p if mlp.dropout else 0

    def forward(self, v: Tensor) -> Tensor:
        """Apply the maps to the last axis."""
        for number, linear in enumerate(self.maps, 1):
            v = self.activation(linear(v)) if number < len(self.maps) else linear(v)
            v = functional.dropout(v, self.dropout, self.training) if self.dropout else v
        return v


class Gate(nn.Module):
    """A factor on each channel."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)

    def forward(self, v: Tensor) -> Tensor:
        """Scale the last axis."""
        return v * self.weight


class Block(nn.Module):
    """One of neuraloperator's `blocks`: a spectral layer, and then a pointwise network with a skip round both."""

    def __init__(self, blocks: Any, number: int) -> None:
        super().__init__()
        has_mlp = blocks.use_channel_mlp
        self.layer = _spectral_layer(blocks, number)
        self.activation = copy.deepcopy(blocks.non_linearity) if number < blocks.n_layers - 1 else None
        self.bounds_input = blocks.stabilizer == "tanh"  # before the transform
        self.norms = nn.ModuleList(copy.deepcopy(list(blocks.norm[2 * number : 2 * number + 2])) if blocks.norm else ())
        self.mlp = Pointwise(blocks.channel_mlp[number]) if has_mlp else None
        self.mlp_skip = _skip(blocks.channel_mlp_skips[number]) if has_mlp and blocks.channel_mlp_skips else None

    def forward(self, v: Tensor, basis: Transform) -> Tensor:
        """Apply the block. With the usual options, the layer's fused kernels do most of the work."""
        is_usual = self.activation is functional.gelu and not (self.norms or self.bounds_input)
        out = self.layer(v, basis) if is_usual else self._plain_layer(v, basis)
        if self.mlp:
            out = self.mlp(out) + self.mlp_skip(v) if self.mlp_skip else self.mlp(out)
        return self._activated(self._normed(out, 1))

    def _plain_layer(self, v: Tensor, basis: Transform) -> Tensor:
        coefficients = basis.analyse(v.tanh() if self.bounds_input else v)
        convolved = basis.synthesise(self.layer.kernel(coefficients, basis, None))
        if not self.norms:
            return self._activated(convolved + self.layer.skip(v))
        skip = self.layer.skip
        return self._activated(self._normed(convolved + skip.bias, 0) + functional.linear(v, skip.weight))

    def _activated(self, v: Tensor) -> Tensor:
        return self.activation(v) if self.activation else v

    def _normed(self, v: Tensor, which: int) -> Tensor:
        if not self.norms:
            return v
        # torch's instance norm has a wrong gradient if that comes with permuted strides. Reshaping copies it.
        by_channel = v.flatten(0, -3).permute(1, 2, 0).contiguous()
        normed = self.norms[which](by_channel.unflatten(2, v.shape[:-2]))
        return normed.flatten().view_as(by_channel).permute(2, 0, 1).reshape(v.shape)


class ConvertedFno(nn.Module):
    """Takes (batch, channel, *space) at any resolution, as the FNO that it was made from does.

    Attributes:
        modes: Along each axis, those that are used and those that have weights.
        extents: The ends of each coordinate that is appended to the input, if any are.
        padding: The share of each axis that is added at both ends, as zeros.
        shifts_odd: As for `ConvertedBasis`.
    """

    def __init__(self, fno: Any) -> None:
        super().__init__()
        self.lift = Pointwise(fno.lifting)
        self.blocks = nn.ModuleList(Block(fno.fno_blocks, number) for number in range(fno.n_layers))
        self.projection = Pointwise(fno.projection)
        convolution = fno.fno_blocks.convs[0]
        stored = tuple(convolution.max_n_modes)
        self.modes = tuple(map(min, convolution.n_modes, stored)), stored
        embedding = fno.positional_embedding
        self.extents = [] if embedding is None else copy.deepcopy(embedding.grid_boundaries)
        shares = [] if fno.domain_padding is None else fno.domain_padding.domain_padding
        self.padding = list(shares) if isinstance(shares, list) else [shares] * len(stored)
        self.shifts_odd = False

    def forward(self, x: Tensor) -> Tensor:
        """From (batch, in_channels, *space) to (batch, out_channels, *space)."""
        channels = self.lift.get_parameter("maps.0.weight").shape[1] - len(self.extents)
        if x.ndim != 2 + len(self.modes[0]) or x.shape[1] != channels:
            expected = f"(batch, {channels}, *space) with {len(self.modes[0])} space axes"
            raise OpmixError(f"The input has shape {tuple(x.shape)}, but this operator takes {expected}.")
        shape = x.shape[2:]
        v = x.movedim((0, 1), (-2, -1))
        lines = [
            torch.linspace(start, stop, size + 1)[:-1].to(x)
            for (start, stop), size in zip(self.extents, shape, strict=False)
        ]
        grids = torch.meshgrid(lines, indexing="ij") if lines else ()
        coordinates = [grid[..., None, None].expand(*v.shape[:-1], 1) for grid in grids]
        v = self.lift(torch.cat([v, *coordinates], dim=-1))
        margins = [round(share * size) for share, size in zip(self.padding, shape, strict=False)]
        if any(margins):
            v = functional.pad(v, [0, 0, 0, 0, *(margin for margin in reversed(margins) for _ in range(2))])
        basis = converted_basis(tuple(v.shape[:-2]), *self.modes, self.shifts_odd, x.device, x.dtype)
        for block in self.blocks:
            v = block(v, basis)
        inner = tuple(slice(margin, margin + size) for margin, size in zip(margins, shape, strict=False))
        return self.projection(v[inner]).movedim((-2, -1), (0, 1)).contiguous()


def from_neuraloperator(fno: nn.Module) -> nn.Module:
    """Bring a trained `neuralop.models.FNO` or `TFNO` onto opmix's layers. The original stays as it is.

    Args:
        fno: The model. Factorised or separable weights become dense ones.

    Returns:
        A module with the same outputs, at any resolution, which can be trained further.

    Raises:
        OpmixError: It has an option that cannot be converted. The message names each.
    """
    if not all(hasattr(fno, name) for name in ("fno_blocks", "lifting", "projection", "n_modes")):
        raise OpmixError(f"from_neuraloperator takes a neuralop.models.FNO, and not a {type(fno).__name__}.")
    if options := list(_unconvertible(fno)):
        raise OpmixError(f"This FNO has options that opmix cannot convert: {', '.join(options)}.")
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        converted = ConvertedFno(fno).to(next(fno.parameters()).device)
        _match_on_probe(fno, converted)
    return converted.train(fno.training)


def _unconvertible(fno: Any) -> Iterator[str]:
    """Yield each option that cannot be converted, as name=value."""
    blocks = fno.fno_blocks
    usual = {
        "complex_data": False,
        "preactivation": False,
        "resolution_scaling_factor": None,
        "fno_block_precision": "full",
    }
    yield from (f"{name}={getattr(fno, name)!r}" for name, value in usual.items() if getattr(fno, name) != value)
    kinds = {
        "conv_module": (blocks.convs[0], ("SpectralConv",)),
        "norm": (blocks.norm and blocks.norm[0], _NORMS),
        "positional_embedding": (fno.positional_embedding, ("GridEmbeddingND", "GridEmbedding2D")),
    }
    for name, (module, known) in kinds.items():
        if module is not None and type(module).__name__ not in known:
            yield f"{name}={type(module).__name__}"


def _spectral_layer(blocks: Any, number: int) -> SpectralLayer:
    convolution = blocks.convs[number]
    width = blocks.out_channels
    kind = converted_kind(tuple(convolution.max_n_modes))
    weight = convolution.weight.to_tensor().cpu()
    by_mode = weight.flatten(1).T.diag_embed() if convolution.separable else weight.flatten(2).permute(2, 0, 1)
    layer = SpectralLayer(width, [kind])
    layer.get_parameter(f"dense.{kind.name}.weight").copy_(torch.cat([by_mode.real, by_mode.imag], dim=1))
    layer.skip.bias.copy_(convolution.bias.flatten())
    skip_matrix = _skip(blocks.fno_skips[number])(torch.eye(width)).T if blocks.fno_skips else torch.zeros(())
    layer.skip.weight.copy_(skip_matrix)
    return layer


def _skip(skip: Any) -> nn.Module:
    if hasattr(skip, "conv"):
        return _linear(skip.conv)
    return Gate(skip.weight.flatten().to("cpu", copy=True)) if hasattr(skip, "weight") else nn.Identity()


def _linear(convolution: nn.Conv1d) -> nn.Linear:
    linear = nn.Linear(convolution.in_channels, convolution.out_channels, convolution.bias is not None)
    linear.load_state_dict(convolution.state_dict() | {"weight": convolution.weight[..., 0]})
    return linear


def _match_on_probe(fno: Any, converted: ConvertedFno) -> None:
    """Find how this version of neuraloperator treats odd grids, and refuse a model that computes something else."""
    like: Tensor = next(converted.parameters())
    probe = torch.randn(2, fno.in_channels, *[9] * len(converted.modes[0])).to(like)
    expected = copy.deepcopy(fno).eval()(probe)
    errors = {}
    for shifts_odd in (False, True):
        converted.shifts_odd = shifts_odd
        errors[shifts_odd] = (converted.eval()(probe) - expected).norm() / expected.norm()
    converted.shifts_odd = bool(errors[True] < errors[False])
    if not min(errors.values()) < _AGREEMENT:
        found = f"The converted {type(fno).__name__} differs from the original by {min(errors.values()):.2g}"
        raise OpmixError(f"{found}. It has a forward, a hook or an option that opmix does not know.")
