"""Which changes from frame to frame a fit may count."""

from torch import Tensor

_LEAST_OVERLAP = 0.25  # of the values that were measured after the first frame


def measured_changes(measured: Tensor) -> Tensor:
    """From a mask (time, *space, batch, channel) of measured values, that of the changes between its frames.

    A change counts if both its ends were measured. Where few are, as when every other frame is lost, it counts if it
    ends on a measured value.
    """
    both = measured[1:] & measured[:-1]
    overlap, ends = (mask.flatten(0, -3).sum(0) for mask in (both, measured[1:]))
    return both | (measured[1:] & (overlap < _LEAST_OVERLAP * ends))
