"""The decay of modes in ordinary operations: the definition, and the path for a CPU, second derivatives and tracing.

Coefficients are (…, part, mode, column), and rates are (…, column). Any leading axes are those of experts.
"""

import torch
from torch import Tensor

LEAST_EXPONENT = -20.0  # keeps gains from turning denormal, which is very slow on a CPU


def gains_of(eigenvalues: Tensor, rates: Tensor) -> Tensor:
    """exp(−eigenvalue × rate), of two tensors that broadcast."""
    return (-eigenvalues * rates).clamp_min(LEAST_EXPONENT).exp()


def plain_decay(coefficients: Tensor, eigenvalues: Tensor, rates: Tensor, dtype: torch.dtype) -> Tensor:
    """The coefficients times their gains, as `dtype`."""
    return (coefficients * gains_of(eigenvalues[:, None], rates[..., None, None, :])).to(dtype).contiguous()


def plain_gradients(
    coefficients: Tensor, eigenvalues: Tensor, rates: Tensor, gradient: Tensor, shares: int
) -> tuple[Tensor, Tensor]:
    """The gradient of the coefficients, and so many rows (…, share, column) that sum to that of the rates."""
    of_coefficients = plain_decay(gradient, eigenvalues, rates, coefficients.dtype)
    slopes = -eigenvalues[:, None] * (-eigenvalues[:, None] * rates[..., None, None, :] >= LEAST_EXPONENT)
    of_rates = (of_coefficients * coefficients * slopes).sum((-3, -2)).unsqueeze(-2)
    return of_coefficients, torch.nn.functional.pad(of_rates, (0, 0, 0, shares - 1))
