"""The rule by which `train.recompute=null` keeps a rollout's activations on a GPU, or computes them again."""

_USABLE = 0.8  # of the memory; the rest is for CUDA's context, for workspaces, and for gaps between tensors
_COPIES_OF_A_WEIGHT = 6  # itself, two moments, its gradient, and two more while that is checked or exchanged


def room_for_activations(memory: int, weights: int) -> float:
    """The bytes of a device's `memory` that a rank whose weights have so many bytes can give to activations."""
    return _USABLE * memory - _COPIES_OF_A_WEIGHT * weights


def fits(activations: int, room: float, graphs: bool) -> bool:
    """Whether so many bytes fit. Graphs keep their memory while a step runs beside them, and so need it twice."""
    return activations * (2 if graphs else 1) <= room
