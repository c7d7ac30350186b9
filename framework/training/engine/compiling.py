"""Choose how the experts run in training: one by one or as a batch, and compiled or not."""

import torch

from framework.layers.backbone import Backbone
from framework.models.experts import experts_of
from framework.models.model import Model
from framework.placement.device_mesh import DeviceMesh
from framework.training.settings import TrainSettings

_GRAPHS_FOR_A_FAMILY = 16  # with and without gradients, for each size of batch


def prepare_experts(model: Model, settings: TrainSettings, ranks: DeviceMesh, zero: int) -> None:
    """Decide whether a model's experts may run as a batch, and compile them if the settings ask for it."""
    groups = experts_of(model).values()
    for experts in groups:
        experts.may_batch &= zero < 3  # ZeRO-3 gathers each weight only as its own module runs
    if not (settings.compile or settings.cuda_graphs):
        return
    torch._dynamo.config.recompile_limit = _GRAPHS_FOR_A_FAMILY * len(model.families)
    mode = "reduce-overhead" if settings.cuda_graphs else None  # off a GPU, torch leaves the graphs out
    if settings.cuda_graphs:
        _copy_gradients(model)
    if groups and zero < 3 and ranks.space.size == 1 and all(experts.are_alike for experts in groups):
        for experts in groups:
            # As one graph, so that what torch cannot compile is an error, and not a slow run.
            experts.compile_local(fullgraph=True, dynamic=False, mode=mode)
        return
    # Collectives, ZeRO-3's hooks or a user's own code may break these graphs.
    for module in model.modules():
        if isinstance(module, Backbone):
            module.compile(dynamic=False, mode=mode)


def _copy_gradients(model: Model) -> None:
    """Keep `.grad` out of a CUDA graph's memory, which the next micro-batch's replay would write over."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.register_hook(torch.clone)
