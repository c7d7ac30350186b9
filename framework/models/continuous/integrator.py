"""ETDRK2 and ETDRK4 (Cox and Matthews): steps of u' = L u + N(u, t), with a diagonal L that is taken exactly."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Rate = Callable[[Tensor, float], Tensor]  # N, of a state and of the share of the step that has passed
_SERIES_TERMS = 9  # which reach float32's precision within the unit circle
_FASTEST_DECAY = -40.0  # past it the exponential would turn denormal, which is very slow


class Symbol(NamedTuple):
    """A complex factor on each mode, as two real tensors, since ONNX has no others. None is an imaginary part of 0."""

    real: Tensor
    imaginary: Tensor | None = None

    def times(self, other: "Symbol") -> "Symbol":
        """The product of two symbols that both have, or both lack, an imaginary part."""
        if self.imaginary is None or other.imaginary is None:
            return Symbol(self.real * other.real)
        real = self.real * other.real - self.imaginary * other.imaginary
        return Symbol(real, self.real * other.imaginary + self.imaginary * other.real)

    def applied(self, values: Tensor, times_i: Callable[[Tensor], Tensor], added_to: Tensor | None = None) -> Tensor:
        """self × coefficients, which `times_i` multiplies by i; plus `added_to`, if that is given."""
        total = self.real * values if added_to is None else torch.addcmul(added_to, self.real, values)
        return total if self.imaginary is None else torch.addcmul(total, self.imaginary, times_i(values))

    def scaled(self, factor: Tensor | float, shift: float = 0.0) -> "Symbol":
        """factor × self + shift."""
        return Symbol(self.real * factor + shift, None if self.imaginary is None else self.imaginary * factor)

    def plus(self, other: "Symbol", factor: float) -> "Symbol":
        """self + factor × other."""
        if self.imaginary is None or other.imaginary is None:
            return Symbol(self.real + factor * other.real)
        return Symbol(self.real + factor * other.real, self.imaginary + factor * other.imaginary)

    def where(self, condition: Tensor, other: "Symbol") -> "Symbol":
        """self where the condition holds, and other elsewhere."""
        if self.imaginary is None or other.imaginary is None:
            return Symbol(self.real.where(condition, other.real))
        return Symbol(self.real.where(condition, other.real), self.imaginary.where(condition, other.imaginary))


def phi_functions(z: Symbol, count: int) -> list[Symbol]:
    """exp(z), and then φ₁ to φ_count, where φₖ₊₁(z) = (φₖ(z) − 1/k!) / z. Near zero a series serves."""
    size = z.real.clamp(_FASTEST_DECAY, 20.0).exp()
    turn = z.imaginary
    phis = [Symbol(size) if turn is None else Symbol(size * turn.cos(), size * turn.sin())]
    square = z.real.square() if turn is None else z.real.square() + turn.square()
    is_small = square < 1
    inverse = Symbol(z.real, None if turn is None else -turn).scaled(1 / square.clamp_min(1))
    for k in range(count):
        phis.append(phis[-1].scaled(1.0, -1 / math.factorial(k)).times(inverse))
    small = z.scaled(is_small.to(z.real))
    series = small.scaled(0.0)
    for k in reversed(range(1, count + _SERIES_TERMS)):
        series = series.times(small).scaled(1.0, 1 / math.factorial(k))
        if k <= count:
            phis[k] = series.where(is_small, phis[k])
    return phis


class Etdrk:
    """Takes steps of the length `h`, which may differ between samples. `times_i` multiplies coefficients by i."""

    def __init__(self, symbol: Symbol, h: Tensor | float, order: int, times_i: Callable[[Tensor], Tensor]) -> None:
        self._times_i = times_i
        self._order = order
        self._whole, first, second, *third = phi_functions(symbol.scaled(h), 3 if order == 4 else 2)
        if order == 2:
            self._weights = [first.scaled(h), second.scaled(h)]
            return
        self._half, half_first = phi_functions(symbol.scaled(h / 2), 1)
        weights = [
            half_first.scaled(0.5),
            first.plus(second, -3).plus(third[0], 4),
            second.scaled(2.0).plus(third[0], -4),
            second.scaled(-1.0).plus(third[0], 4),
        ]
        self._weights = [weight.scaled(h) for weight in weights]

    def __call__(self, state: Tensor, rate: Rate) -> Tensor:
        """The state one step later."""
        at_start = rate(state, 0.0)
        decayed = self._add(None, self._whole, state)
        if self._order == 2:
            guess = self._add(decayed, self._weights[0], at_start)
            return self._add(guess, self._weights[1], rate(guess, 1.0) - at_start)
        to_half, of_start, of_middle, of_end = self._weights
        halfway = self._add(None, self._half, state)
        first = self._add(halfway, to_half, at_start)
        at_first = rate(first, 0.5)
        at_second = rate(self._add(halfway, to_half, at_first), 0.5)
        at_end = rate(self._add(self._add(None, self._half, first), to_half, 2 * at_second - at_start), 1.0)
        result = self._add(self._add(decayed, of_start, at_start), of_middle, at_first + at_second)
        return self._add(result, of_end, at_end)

    def _add(self, total: Tensor | None, symbol: Symbol, values: Tensor) -> Tensor:
        """total + symbol × values."""
        return symbol.applied(values, self._times_i, total)
