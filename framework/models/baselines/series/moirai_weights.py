"""Read the weights of Moirai-MoE as its authors store them."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from data_tools.errors import OpmixError

# What the mean of its mixture of distributions needs: each output's stored name, and its values for each frame.
HEADS = {
    "shares": ("weights_logits", 4),
    "student": ("components.0.loc", 1),
    "normal": ("components.1.loc", 1),
    "count": ("components.2.total_count", 1),
    "odds": ("components.2.logits", 1),
    "log_mean": ("components.3.loc", 1),
    "log_spread": ("components.3.scale", 1),
}
_PATCHES = (8, 16, 32, 64, 128)  # for each of which it has its own first and last maps
_IN_A_LAYER = {
    "norms.0": "norm1",
    "norms.1": "norm2",
    "bias": "self_attn.var_attn_bias.emb",
    **{f"maps.{name}": f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")},
    **{f"head_norms.{name}": f"self_attn.{name}_norm" for name in "qk"},
}


def published_weights(path: str, wanted: Mapping[str, Tensor], patch: int) -> dict[str, Tensor]:
    """The weights in a model.safetensors, or in the folder of one, under the names and in the shapes of `wanted`."""
    file = Path(path).expanduser()
    file = file / "model.safetensors" if file.is_dir() else file
    try:
        found = _renamed(load_file(file), patch)
    except (OSError, SafetensorError, KeyError, ValueError, IndexError) as error:
        raise OpmixError(f"{file} holds no weights of Moirai-MoE for patches of {patch}: {error}.") from None
    for name in dict.fromkeys([*wanted, *found]):
        own, stored = (tuple(some[name].shape) if name in some else None for some in (wanted, found))
        if own != stored:
            raise OpmixError(
                f"{name} has the shape {stored} in {file}, and {own} here. The small model needs size=paper."
            )
    return found


def _renamed(stored: Mapping[str, Tensor], patch: int) -> dict[str, Tensor]:
    """The published weights for one size of patch, under the names that `Transformer` gives them."""
    place = _PATCHES.index(patch)
    found = {"norm.weight": stored["encoder.norm.weight"]}
    for own, theirs in (("embedding.0", "in_proj"), ("shortcut", "res_proj"), ("embedding.2", "feat_proj")):
        found[f"{own}.weight"] = stored[f"{theirs}.weight"][place, :, : None if theirs == "feat_proj" else patch]
        found[f"{own}.bias"] = stored[f"{theirs}.bias"][place]
    for own, (theirs, count) in HEADS.items():
        # Each of the `count` values has room for the longest patch. Their model masks the weights past `count` patches.
        for kind in ("weight", "bias"):
            values = stored[f"param_proj.proj.{theirs}.{kind}"][place].clone()
            if kind == "weight":
                values[count * patch :] *= 0
            found[f"outputs.{own}.{kind}"] = values.unflatten(0, (count, -1))[:, :patch].flatten(0, 1)
    for number, centroids in enumerate(stored["encoder.centroid"]):
        own, theirs = f"layers.{number}", f"encoder.layers.{number}"
        found |= {f"{own}.{new}.weight": stored[f"{theirs}.{old}.weight"] for new, old in _IN_A_LAYER.items()}
        found[f"{own}.networks.centroids"] = centroids
        for new, old in (("gate", "fc_gate"), ("up", "fc1"), ("down", "fc2")):
            routes = [stored[f"{theirs}.ffn.experts.{n}.{old}.weight"] for n in range(len(centroids))]
            found[f"{own}.networks.{new}"] = torch.stack(routes)
    return found
