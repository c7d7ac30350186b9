"""Group modes into bands of wavenumbers."""

from torch import Tensor

from framework.bases.calculus import Calculus


def band_numbers(calculus: Calculus) -> Tensor:
    """The band of each mode, flattened. A band spans half an octave of wavenumbers."""
    eigenvalues = calculus.eigenvalues.expand(calculus.shape).flatten()
    return eigenvalues.clamp_min(1).log2().round().long()


def band_sums(values: Tensor, bands: Tensor) -> Tensor:
    """From (…, mode) to the sum over each band, (…, band)."""
    return values.new_zeros(*values.shape[:-1], int(bands.max()) + 1).index_add(-1, bands, values)
