"""Fit a model for its training: batch its experts, and apply `train.precision` and `train.compile`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from framework.bases.precision import autocast_device
from framework.layers.backbone import Backbone
from framework.models.experts import experts_of
from framework.models.model import Model
from framework.models.precision import allow_tf32_for
from framework.models.problem import Problem
from framework.placement.device_mesh import DeviceMesh
from framework.placement.slabs import keep_order_of_gradients
from framework.training.settings import TrainSettings

_GRAPHS_FOR_A_FAMILY = 16  # with and without gradients, for each size of batch


def prepare_model(model: Model, settings: TrainSettings, ranks: DeviceMesh, zero: int) -> None:
    """Prepare this rank's shard of a model, in place."""
    allow_tf32_for(model, settings.precision == "tf32")
    for experts in experts_of(model).values():
        experts.may_batch &= zero < 3  # ZeRO-3 gathers each weight only as its own module runs
    keep_order_of_gradients(model, zero, ranks.data)
    if settings.precision == "bf16":
        predict_in_bf16(model)
    if settings.compile:
        _compile(model, is_whole=zero < 3 and ranks.space.size == 1)


def predict_in_bf16(model: Model) -> None:
    """Let a model with no experts predict each frame under autocast. In one that has them, only they take it."""
    if experts_of(model):
        return
    next_frame = model.next_frame

    def under_autocast(problem: Problem, *arguments: Any) -> Tensor:
        with torch.autocast(autocast_device(problem.frames), torch.bfloat16):
            return next_frame(problem, *arguments).to(problem.frames.dtype)

    _replace_next_frame(model, under_autocast)


def _compile(model: Model, is_whole: bool) -> None:
    """Compile the experts, or else the backbones, or else the model's whole step."""
    torch._dynamo.config.recompile_limit = _GRAPHS_FOR_A_FAMILY * len(model.families)
    groups = experts_of(model).values()
    backbones = [module for module in model.modules() if isinstance(module, Backbone)]
    if groups and is_whole and all(experts.are_alike for experts in groups):
        for experts in groups:
            # As one graph, so that what torch cannot compile is an error, and not a slow run.
            experts.compile_local(fullgraph=True, dynamic=False)
    elif backbones:  # collectives, ZeRO-3's hooks or a user's own code may break these graphs
        for backbone in backbones:
            backbone.compile(dynamic=False)
    else:
        _replace_next_frame(model, torch.compile(model.next_frame))


def _replace_next_frame(model: Model, next_frame: Callable[..., Tensor]) -> None:
    model.next_frame = next_frame  # type: ignore[method-assign]
