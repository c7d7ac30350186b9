"""Import DeepSpeed, tell it how the ranks are arranged, and reach the weights wherever a ZeRO stage puts them."""

import logging
import os
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional

from framework.placement.buckets import HeldGradient
from framework.placement.device_mesh import DeviceMesh
from framework.placement.process_group import ProcessGroup


def deepspeed_for(ranks: DeviceMesh) -> ModuleType:
    """Import DeepSpeed, set it up for this rank's device and process groups, and return the module."""
    os.environ["DS_ACCELERATOR"] = "cuda" if ranks.device.type == "cuda" else "cpu"
    # DeepSpeed takes this for the device's number. Enroot and torchrun set it to the rank's, which may differ.
    os.environ["LOCAL_RANK"] = str(ranks.device.index or 0)
    os.environ.pop("OMPI_COMM_WORLD_LOCAL_RANK", None)  # DeepSpeed would insist that the two agree
    import deepspeed

    # Use none of its compiled ops. Probing them takes over a second, and building one takes minutes and a compiler.
    deepspeed.ops.__compatible_ops__ = defaultdict(bool)
    deepspeed.utils.logger.setLevel(logging.ERROR)
    deepspeed.init_distributed(dist_backend=distributed.get_backend(), auto_mpi_discovery=False, verbose=False)
    return deepspeed


def as_mpu(ranks: DeviceMesh) -> SimpleNamespace:
    """The process groups as DeepSpeed's model-parallel unit, under the names by which it asks for them."""
    getters = {}
    for axis, group in (("data", ranks.data), ("model", ranks.model)):
        for what, attribute in (("group", "torch_group"), ("rank", "rank"), ("world_size", "size")):
            getters[f"get_{axis}_parallel_{what}"] = partial(getattr, group, attribute)
    return SimpleNamespace(**getters)


def fetch_weights_on_demand(engine: Any) -> None:
    """Take off the hook by which ZeRO-3 traces the order of the modules, to fetch their weights early.

    That order differs from one family's step to the next. It also differs between ranks with other experts, which
    ZeRO-3 would take for a fault.
    """
    engine.optimizer.parameter_offload.fwd_pre_hook.remove()


@dataclass(frozen=True)
class ZeroState:
    """Access to the whole of what ZeRO stage `zero` has sharded over `data`. Those ranks make each call together."""

    deepspeed: Any
    zero: int
    data: ProcessGroup

    def weight(self, parameter: Tensor) -> Tensor:
        """The whole weight, in float32."""
        if self.zero and parameter.requires_grad:
            return self.deepspeed.utils.safe_get_full_fp32_param(parameter)
        if self.zero < 3:
            return parameter
        with self.deepspeed.zero.GatheredParameters(parameter):  # a frozen weight has no master copy
            return parameter.detach().clone()

    def gradient(self, parameter: Any) -> HeldGradient:
        """This rank's part of a gradient, between the last backward pass and the step. It can be changed in place.

        Under ZeRO-3 that is all of the rank's shard of the weight, and else a part of the whole weight.
        """
        if self.zero in (0, 3):
            values = self.deepspeed.utils.safe_get_local_grad(parameter) if self.zero else parameter.grad
            return HeldGradient(values, 0, values.numel())
        mapping = parameter._hp_mapping  # the public functions would take a collective for each weight
        if mapping is None:
            return HeldGradient(parameter.new_empty(0), 0, parameter.numel())
        values = mapping.get_lp_grad_fragment(parameter._index_in_param_group)
        return HeldGradient(values, mapping.lp_fragment_address.start, parameter.numel())

    @torch.no_grad()
    def set_weight(self, parameter: Tensor, values: Tensor) -> None:
        """Overwrite a whole weight."""
        # ZeRO has a master copy, and a working copy that the next forward pass reads.
        if self.zero == 3:
            self.deepspeed.utils.safe_set_local_fp32_param(parameter, self._local_shard(values))
            with self.deepspeed.zero.GatheredParameters(parameter, modifier_rank=0):
                parameter.copy_(values)
            return
        if self.zero:
            self.deepspeed.utils.safe_set_full_fp32_param(parameter, values)
        parameter.copy_(values)

    def _local_shard(self, values: Tensor) -> Tensor:
        """Pad and cut as ZeRO-3 does. Its own setters of whole tensors fail on sizes that the ranks do not divide."""
        data = self.data
        return functional.pad(values.flatten(), (0, -values.numel() % data.size)).view(data.size, -1)[data.rank]
