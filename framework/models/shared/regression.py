"""The fusion: a sparse regression of the history's changes on the candidate terms, for each sample and field."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from framework.bases.on_device import constant_like

_ROUNDS = 3
_LEAST_PENALTY = 2e-6  # of a term's own size: less would magnify the rounding of the terms
# The logarithm of a term's penalty is linear in: one, and the logarithms of the share of the change that is left
# unexplained, of the number of transitions, of the number of waves in the domain, and of the term's last weight.
_STARTING_RULE = (-4.0, 0.8, -0.5, -0.5, -0.7)
_LEAST_UNEXPLAINED = 1e-7


class Label(NamedTuple):
    """Which term a column of the regression is."""

    kind: str
    channel: int  # which of the kind's filters, midpoints or experts' outputs; each has a weight of its own
    copy: int  # the direction, or the number among the kind's forms
    token: int | None = None


class Fit(NamedTuple):
    """What a regression found."""

    coefficients: Tensor  # (batch, field, term)
    unexplained: Tensor  # (batch, field): the mean square of what is left of the target
    contributions: Tensor  # (batch, field, term): the root mean square of each term times its coefficient
    labels: Sequence[Label] = ()


class Target(NamedTuple):
    """What a regression is fitted to."""

    changes: Tensor  # (batch, field, point × time)
    weights: Tensor  # (batch, field or 1, point × time)
    steps: int
    log_waves: Tensor  # (batch,): the logarithm of the number of waves in the domain


class _Gram(torch.autograd.Function):
    """rows @ rows.mT, whose backward pass needs one product and not two."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rows: Tensor) -> Tensor:
        """From (…, row, sample) to (…, row, row)."""
        return rows @ rows.mT

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        """Keep the rows."""
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        """The gradient of the rows."""
        return (gradient + gradient.mT) @ ctx.saved_tensors[0]


class _Solve(torch.autograd.Function):
    """Solves positive definite systems by their Cholesky factors, which serve the backward pass too.

    A GPU's batched LU waits for the device, and so could not be part of a CUDA graph.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(matrix: Tensor, right: Tensor, factor: Tensor) -> Tensor:
        """matrix⁻¹ right, where the matrix is factor × factorᵀ."""
        halfway = torch.linalg.solve_triangular(factor, right, upper=False)
        return torch.linalg.solve_triangular(factor.mT, halfway, upper=True)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
        """Keep the matrix, the solution and the factor."""
        ctx.save_for_backward(inputs[0], output, inputs[2])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        """The gradients of the matrix and of the right side. They can be differentiated again."""
        matrix, solution, factor = ctx.saved_tensors
        of_right = _Solve.apply(matrix, gradient, factor)
        return -of_right * solution.mT, of_right, None


def solve(matrix: Tensor, right: Tensor) -> Tensor:
    """From positive definite matrices (…, row, row) and right sides (…, row) to the solutions."""
    if torch.compiler.is_compiling():  # an exported graph would lose the gradient of the matrix
        return torch.linalg.solve_ex(matrix, right[..., None]).result[..., 0]
    factor = torch.linalg.cholesky_ex(matrix.detach()).L
    return _Solve.apply(matrix, right.unsqueeze(-1), factor).squeeze(-1)


def gram_matrix(parts: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """The inner products (batch, field, row, row) of weighted rows that come some points at a time.

    Each part has the rows that all fields share (batch, field or 1, row, point), and each field's further rows (batch,
    field, row, point). They are in float64: in float32, a third of the gradient could be rounding.
    """
    blocks: list[Tensor] = []
    for shared, own in parts:
        between = own.reshape(*shared.shape[:2], -1, own.shape[-1]) @ shared.mT
        more = [_Gram.apply(shared), between.view(*own.shape[:3], -1), _Gram.apply(own)]
        blocks = list(map(torch.add, blocks, more)) if blocks else more
    of_shared, between, of_own = blocks
    upper = torch.cat([of_shared.expand(-1, of_own.shape[1], -1, -1), between.mT], -1)
    return torch.cat([upper, torch.cat([between, of_own], -1)], -2)


class Regression(nn.Module):
    """Ridge regression, repeated with lighter penalties on the terms that mattered. The penalties' rule is learned."""

    def __init__(self) -> None:
        super().__init__()
        self.rule = nn.Parameter(torch.empty(_ROUNDS, len(_STARTING_RULE)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start from a rule that works untrained: the parameter holds only the departure from it."""
        nn.init.zeros_(self.rule)

    def forward(self, gram: Tensor, log_penalty: Tensor, transitions: int, log_waves: Tensor) -> Fit:
        """Fit a target of size near one, from its `gram_matrix` with the terms.

        `log_penalty` (field, term) is what each term's kind adds to the rule, and `log_waves` is (batch,).
        """
        sizes = (gram.diagonal(dim1=-2, dim2=-1)[..., :-1] + 1e-12).sqrt()
        correlations = gram[..., :-1, :-1] / sizes[..., None] / sizes[..., None, :]
        target = gram[..., :-1, -1] / sizes
        total = gram[..., -1:, -1]
        unexplained = total / 100
        weights = (total + 1e-12).sqrt() / 10
        rule = constant_like(gram, _STARTING_RULE) + 2 * self.rule
        bias, by_error, by_transitions, by_waves, by_weight = rule.view(_ROUNDS, -1, 1, 1, 1).unbind(1)
        from_data = bias + by_transitions * math.log(transitions) + by_waves * log_waves[:, None, None]
        from_kinds, least_importance = 10 * log_penalty, 1e-4 * total + 1e-12
        for of_data, of_error, of_weight in zip(from_data, by_error, by_weight, strict=True):
            from_fit = of_error * (unexplained + 1e-8).log() + of_weight * (weights.square() + least_importance).log()
            penalty = (from_kinds + of_data + from_fit).clamp_max(20).exp() + _LEAST_PENALTY
            weights = solve(correlations + penalty.diag_embed(), target)
            unexplained = (total - (weights * (target + penalty * weights)).sum(-1, keepdim=True)).clamp_min(0)
        found = weights / sizes, unexplained[..., 0] + _LEAST_UNEXPLAINED, weights.detach().abs()
        coefficients, unexplained, contributions = (values.to(log_penalty) for values in found)
        return Fit(coefficients, unexplained, contributions)
