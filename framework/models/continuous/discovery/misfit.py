"""How the errors of equations are weighed against each other, and what a term must gain to be kept."""

import math
from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

from framework.models.continuous.discovery.transitions import SampledTransitions
from framework.models.continuous.equation import Equation, Monomial
from framework.models.terms import Form

_BANDS = 16
_PENALTY = 0.01  # of a plain term, in the logarithm of the squared error
_EXACT = 1e-4  # of the change in a frame: an error that is as good as none
EXACT_WITH_GAPS = 1e-3  # the same where gaps are estimated: a term that gains less fits only their errors
_ROUNDING = 1e-7


def intricacy(form: Form) -> float:
    """A factor on a term's penalty: one for the plainest form, and a little more for others."""
    factors = max((len(product.factors) for product in form.products), default=0)
    return 1 + (0.1 * factors + 0.05 * (form.along is not None) + 0.05 * (form.kind != "laplacian"))


class Objective(ABC):
    """A weighted squared error of equations, and what a term must gain in it.

    Attributes:
        weights: (time, field, sample, mode).
        floor: A squared error that is as good as none.
        change: That of persistence.
        state: That of a forecast of zeros.
        chance: What the best of many columns gains on noise, in the logarithm of the squared error.
    """

    weights: Tensor
    floor: float
    change: float
    state: float
    chance: float

    def __init__(self) -> None:
        self._known: dict[Equation, Tensor] = {}

    @abstractmethod
    def residuals(self, equation: Equation, variants: np.ndarray | None = None) -> Tensor:
        """The weighted errors (variant, row), for each row of values in `variants`, or for the equation's own."""

    def residual(self, equation: Equation) -> Tensor:
        """The weighted errors of an equation with its own values, (row,), in float64."""
        if equation not in self._known:
            self._known[equation] = self.residuals(equation)[0].double()
        return self._known[equation]

    def penalty(self, form: Form, monomial: Monomial) -> float:
        """What a term must gain. Of two that do the same, the simpler is the cheaper."""
        for_parameter = {0: 0, 1: 0.5}.get(monomial.power, 2)  # none, a linear one, or a square or an inverse
        return (_PENALTY + self.chance) * (intricacy(form) + for_parameter)

    def cost(self, equation: Equation) -> float:
        """The logarithm of the squared error, and the penalties of the terms, for each field on average."""
        penalties = sum(self.penalty(term.form, term.monomial) for term in equation.terms) / self.weights.shape[1]
        return math.log(float(self.residual(equation).square().sum()) + self.floor) + penalties


class Misfit(Objective):
    """A weighted squared error, with weights that follow from the errors of the equation so far.

    Bands of modes that it cannot predict at all count for little. So a chaotic flow is fitted from its long waves
    on, and noise is not fitted. Samples and fields count inversely to their errors, so that no few of them decide.
    """

    def __init__(self, data: SampledTransitions, equation: Equation) -> None:
        super().__init__()
        self.data = data
        calculus = data.calculus(equation)
        modes = math.prod(calculus.shape)
        truth = calculus.analyse(data.frames).reshape(*data.frames.shape[:3], modes)
        errors = data.defects(equation)[0].reshape(truth[1:].shape).square()
        bands = (calculus.fineness() * _BANDS).ceil().long().expand(calculus.shape).flatten()
        varying = truth[1:] - truth[1:].mean((0, 2), keepdim=True)
        error, signal = (
            some.new_zeros(some.shape[1], int(bands.max()) + 1).index_add(1, bands, some.sum((0, 2)))[:, bands]
            for some in (errors, varying.square())
        )
        # To put power where the data have none is a fault, and no limit of what can be predicted.
        is_fault = (error > 8 * signal) | (signal < 1e-8 * signal.amax(1, keepdim=True))
        by_mode = (1 / (1 + 4 * error / signal.clamp_min(1e-30))).masked_fill(is_fault, 1)[:, None]
        changes = ((truth[1:] - truth[:1]) * by_mode).square().sum(-1, keepdim=True)
        states = truth[1:].square().sum(-1, keepdim=True)
        exact = _EXACT if data.measured is None else EXACT_WITH_GAPS
        floors = (exact**2 * changes + _ROUNDING**2 * states).mean(2, keepdim=True) + 1e-30
        squares = (errors * by_mode.square()).sum(-1, keepdim=True) + floors
        by_sample = 1 / (squares + squares.median(2, keepdim=True).values)
        self.weights = by_mode * by_sample.sqrt()  # (time, field, sample, mode)
        self.floor = float((floors * by_sample).sum())
        self.change = float((changes * by_sample).sum())
        self.state = float((states * by_sample).sum())
        share = 1.0 if data.counted is None else max(float(data.counted.float().mean()), 1e-3)
        self.chance = 12 / (share * errors[:, 0].numel() / 2)

    def residuals(self, equation: Equation, variants: np.ndarray | None = None) -> Tensor:
        """The weighted errors, (variant, row)."""
        defects = self.data.defects(equation, variants)
        return (defects.reshape(-1, *self.weights.shape) * self.weights).flatten(1)
