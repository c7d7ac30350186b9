"""Tell whether code is being run on values, or traced."""

import torch


def can_read_values() -> bool:
    """Whether tensors have values for Python to look at, which they lack under torch.compile and torch.func."""
    return not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())
