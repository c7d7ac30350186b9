"""Initial weights that depend on a seed and a module's name alone, so that any shard of a model starts the same."""

import torch
from torch import nn

from data_tools.errors import OpmixError
from data_tools.seeding import random_for


def require_allocatable(model: nn.Module) -> None:
    """Refuse a model, built on the meta device, that `allocate` and `initialise` could not fill in."""
    for module in model.modules():
        name = type(module).__name__
        if any(buffer.is_meta for buffer in module.buffers(recurse=False)):
            raise OpmixError(f"{name} has buffers, which a backbone cannot have. Compute them in forward.")
        if list(module.parameters(recurse=False)) and not hasattr(module, "reset_parameters"):
            raise OpmixError(f"{name} has parameters of its own, so it needs a reset_parameters().")


def allocate(model: nn.Module) -> None:
    """Give real, uninitialised memory to the parameters of a model that was built on the meta device."""
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            setattr(module, name, nn.Parameter(torch.empty(parameter.shape), parameter.requires_grad))


def initialise(model: nn.Module, seed: int) -> None:
    """Reset each module's parameters, with random numbers that depend only on the seed and the module's name."""
    for name, module in model.named_modules():
        if list(module.parameters(recurse=False)):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(random_for(seed, "weights", name).integers(2**63)))
                module.reset_parameters()
