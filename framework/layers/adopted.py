"""Any nn.Module on (batch, channel, *space), as a backbone."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from data_tools.errors import OpmixError
from framework.bases.basis import Kind, Transform
from framework.layers.backbone import Backbone

_RUNNING_STATISTICS = ("running_mean", "running_var")


class Adopted(Backbone):
    """A backbone made of any `nn.Module` on (batch, channel, *space) that keeps its input's shape.

    The module needs no `reset_parameters`, and may have complex weights and constant buffers, but no running
    statistics. It runs in eval mode, and under `placement.space` each rank runs it on the whole grid.

    Args:
        kinds: The kinds that the subclass was built with. Each must lie on a grid or the sphere.
        build: Makes the module for grids with the given number of axes, with `model.width` channels in and out.
    """

    def __init__(self, kinds: Sequence[Kind], build: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.require_space(kinds, grid=True)
        dimensions = sorted({len(kind.wraps or ()) for kind in kinds})
        self.networks = nn.ModuleDict({f"{count}d": _WeightHolder(build, count) for count in dimensions})

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Apply the module for the field's number of axes.

        Args:
            v: The field, of shape (*space, batch, width).
            basis: The field's geometry, through which the slabs are gathered.
            decay: Not used.

        Returns:
            A field of the same shape.
        """
        image = basis.whole(v).movedim((-2, -1), (0, 1)).contiguous()
        result = self.networks[f"{image.ndim - 2}d"](image)
        if result.shape != image.shape:
            found = f"The module of {type(self).__name__} took {tuple(image.shape)} to {tuple(result.shape)}."
            raise OpmixError(f"{found} It must keep the shape, with model.width channels in and out.")
        return basis.own(result.movedim((0, 1), (-2, -1)))


class _WeightHolder(nn.Module):
    """Holds the module's weights as real tensors of its own, which DeepSpeed can take, and lends them for each call."""

    def __init__(self, build: Callable[[int], nn.Module], dimensions: int) -> None:
        super().__init__()
        self._build = build
        self._dimensions = dimensions
        module = self._build_seeded(seed=0)  # so that random buffers, which are not saved, come out the same each time
        if any(name.endswith(_RUNNING_STATISTICS) for name, _ in module.named_buffers()):
            raise OpmixError(
                f"{type(module).__name__} keeps running statistics, which would differ between ranks and are not "
                "saved. Use a norm without them, such as GroupNorm."
            )
        self._is_complex = {name: weight.is_complex() for name, weight in module.named_parameters()}
        for name, weight in module.named_parameters():
            real = torch.empty(_as_real(weight).shape).copy_(_as_real(weight))
            self.register_parameter(_parameter_name(name), nn.Parameter(real, weight.requires_grad))
        self._constants = dict(module.named_buffers())
        self._hidden = (module.eval().to("meta"),)  # in a tuple, to be no part of this module

    def _build_seeded(self, seed: int) -> nn.Module:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(seed)
            return self._build(self._dimensions)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        seed = int(torch.randint(2**31, ()))
        for name, weight in self._build_seeded(seed).named_parameters():
            getattr(self, _parameter_name(name)).copy_(_as_real(weight))

    def forward(self, image: Tensor) -> Tensor:
        tensors = {name: constant.to(image.device) for name, constant in self._constants.items()}
        for name, is_complex in self._is_complex.items():
            weight = getattr(self, _parameter_name(name))
            # Not a view: under ZeRO a weight may start at an odd place in its buffer.
            tensors[name] = torch.complex(*weight.unbind(-1)) if is_complex else weight
        return torch.func.functional_call(self._hidden[0], tensors, image)


def _as_real(weight: Tensor) -> Tensor:
    return torch.view_as_real(weight.detach()) if weight.is_complex() else weight.detach()


def _parameter_name(name: str) -> str:
    return "module:" + name.replace(".", ":")
