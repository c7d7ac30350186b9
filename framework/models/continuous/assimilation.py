"""Estimate the gaps in some frames with an equation."""

from torch import Tensor

from data_tools.geometry.domain import Domain
from framework.bases.calculus import calculus_for
from framework.models.continuous.equation import Equation
from framework.models.continuous.flow import Flow
from framework.models.continuous.units import scales_of
from framework.models.gaps import estimated
from framework.models.view import FamilyView


def assimilated(
    frames: Tensor,
    measured: Tensor,
    equation: Equation,
    view: FamilyView,
    domain: Domain,
    params: Tensor,
    inputs: Tensor | None,
    intervals: Tensor | None,
    rounds: int,
) -> Tensor:
    """The frames with those values in their gaps with which they follow the equation most closely.

    Args:
        frames: (time, field, batch, *space), in the equation's units, with a first guess in the gaps.
        measured: Of the same shape: false in the gaps.
        equation: With its values.
        view: The family that it was found for.
        domain: That of the frames.
        params: (batch, parameter).
        inputs: (time − 1, 2, channel, batch, *space), if the family has any.
        intervals: (time − 1, batch), unless they are all 1.
        rounds: The most Gauss-Newton steps.
    """
    steps, fields = len(frames) - 1, frames.shape[1]
    flow = None

    def advance(earlier: Tensor) -> Tensor:
        """Take all the steps at once, as one larger batch."""
        nonlocal flow
        if flow is None:  # built here, in float64 and outside any inference mode
            calculus = calculus_for(domain, view.domain, equation.discretisation, earlier)
            repeated = params.detach().to(earlier).repeat(steps, 1)
            values = earlier.new_tensor([term.value for term in equation.terms]).expand(len(repeated), -1)
            flow = Flow(equation, calculus, values, repeated, scales_of(view), fields)
        drivers = None if inputs is None else inputs.detach().to(earlier, copy=True).movedim(0, 2).flatten(2, 3)
        lengths = None if intervals is None else intervals.to(earlier, copy=True).flatten()
        later = flow.advance(earlier.movedim((-1, 0, -2), (0, 1, 2)).flatten(1, 2), drivers, lengths)
        return later.unflatten(1, (steps, -1)).movedim((0, 1, 2), (-1, 0, -2))

    guess, is_data = (some.movedim((1, 2), (-1, -2)).contiguous() for some in (frames, measured))
    return estimated(guess, is_data, domain, advance, rounds).movedim((-1, -2), (1, 2)).contiguous()
