"""Read the options and the weights of neuraloperator's FNO."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from data_tools.errors import OpmixError
from framework.layers.converted.basis import converted_kind
from framework.layers.converted.network import Block, BlockParts, ConvertedFno, Gate, Pointwise
from framework.layers.layer import SpectralLayer

_NORMS = ("GroupNorm", "InstanceNorm", "BatchNorm")
_AGREEMENT = 1e-3  # of the two outputs on a probe, relative to their size: far above rounding, far below any fault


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
        converted = _converted(fno).to(next(fno.parameters()).device)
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


def _converted(fno: Any) -> ConvertedFno:
    blocks = [_block(fno.fno_blocks, number) for number in range(fno.n_layers)]
    converted = ConvertedFno(_pointwise(fno.lifting), blocks, _pointwise(fno.projection))
    convolution = fno.fno_blocks.convs[0]
    stored = tuple(convolution.max_n_modes)
    converted.modes = tuple(map(min, convolution.n_modes, stored)), stored
    if fno.positional_embedding is not None:
        converted.extents = copy.deepcopy(fno.positional_embedding.grid_boundaries)
    if fno.domain_padding is not None:
        shares = fno.domain_padding.domain_padding
        converted.padding = list(shares) if isinstance(shares, list) else [shares] * len(stored)
    return converted


def _block(blocks: Any, number: int) -> Block:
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
    has_mlp = blocks.use_channel_mlp
    parts = BlockParts(
        activation=copy.deepcopy(blocks.non_linearity) if number < blocks.n_layers - 1 else None,
        bounds_input=blocks.stabilizer == "tanh",
        norms=copy.deepcopy(list(blocks.norm[2 * number : 2 * number + 2])) if blocks.norm else (),
        mlp=_pointwise(blocks.channel_mlp[number]) if has_mlp else None,
        mlp_skip=_skip(blocks.channel_mlp_skips[number]) if has_mlp and blocks.channel_mlp_skips else None,
    )
    return Block(layer, parts)


def _skip(skip: Any) -> nn.Module:
    if hasattr(skip, "conv"):
        return _linear(skip.conv)
    return Gate(skip.weight.flatten().to("cpu", copy=True)) if hasattr(skip, "weight") else nn.Identity()


def _pointwise(mlp: Any) -> Pointwise:
    dropout = mlp.dropout[0].p if mlp.dropout else 0
    return Pointwise(list(map(_linear, mlp.fcs)), copy.deepcopy(mlp.non_linearity), dropout)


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
