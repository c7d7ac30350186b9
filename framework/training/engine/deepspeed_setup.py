"""Import DeepSpeed, and tell it how the ranks are arranged."""

import logging
import os
from collections import defaultdict
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from torch import distributed

from framework.placement.device_mesh import DeviceMesh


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
