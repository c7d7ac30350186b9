"""The class that gives a model its `rollout`."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Domain
from framework.bases.tracing import can_read_values
from framework.inference.any_family import description_of, unscaled_spec
from framework.inference.arguments import Params, problem_of, with_date, with_time_step
from framework.inference.arrays import as_tensor, is_labelled, unlabelled
from framework.inference.ensembles import UNCALIBRATED, Disturbance, require_members, with_members
from framework.inference.familiarity import UnfamiliarInputWarning
from framework.inference.self_check import self_check, self_check_warning
from framework.models.calibration import Calibration
from framework.models.model import Model
from framework.models.problem import Problem
from framework.models.view import FamilyView


class Forecaster(Model):
    """A model that takes a user's data. `opmix.load` returns one, and a model of your own subclasses it."""

    def rollout(
        self,
        history: Any,
        steps: int,
        *,
        family: str | None = None,
        params: Params = None,
        static: Any = None,
        forcing: Any = None,
        domain: Domain | None = None,
        time: Any = None,
        members: int | None = None,
        seed: int = 0,
        dt: float | Sequence[float] | None = None,
    ) -> Tensor:
        """Predict the frames after `history`, in physical units and at its resolution. The result is differentiable.

        A model that takes any family needs no `family` and reads no `params`. It warns if its `self_check` fails.
        Arrays may be tensors, NumPy's, lists, or xarray's, whose axes and fields go by their names.

        Args:
            history: (batch, time, field, *space). NaN or a mask marks a missing value, and a point with no other stays
                NaN. A steady family takes None.
            steps: How many frames to predict; 1 for a steady family.
            family: Which of the model's families, if it has several.
            params: By name, each a number or (batch,); or an array (batch, parameter). None takes typical values.
            static: (batch, field, *space), if the family has static fields.
            forcing: (batch, time + steps, field, *space), if the family has forcing.
            domain: A mesh, or a kind of sphere grid, other than the one in training. A model that takes any family
                takes any domain; with none, it uses that of its only family, or judges a grid from the history.
            time: For a model with `model.cycles`, the date of the last frame of the history, or one for each sample:
                a date, its text, or a number in the family's time units. By default it is an xarray's own; or else
                the time of year and day at which the climatology is most like the history.
            members: The size of an ensemble.
            seed: Of the ensemble's noise.
            dt: For a model in continuous time, the time from each frame to the next, in the history too. Give one
                number, or one for each such gap. By default it is that of training.

        Returns:
            (batch, steps, field, *space); with `members`, (member, batch, steps, field, *space).
        """
        history, static, forcing, last_time, is_flipped = self._tensors_of(family, history, static, forcing)
        view = self._view_of_input(family, history, static, forcing, domain)
        if self.takes_any_step and history is not None and history.ndim > 1 and 0 < history.shape[1] < view.window:
            view = view.with_window(history.shape[1])
        problem = problem_of(view, history, steps, None if self.takes_any_family else params, static, forcing, domain)
        if dt is not None:
            given = 0 if history is None else history.shape[1]
            problem = with_time_step(problem, dt, given + steps - 1, steps, self.takes_any_step)
        checks_itself = self.takes_any_family and can_read_values()
        if checks_itself and (message := self_check_warning(self.check_on(problem).cpu().numpy())):
            warnings.warn(message, UnfamiliarInputWarning, stacklevel=2)
        problem = with_date(problem, time, last_time)
        if members is not None:
            require_members(members, "members=")
            if (calibration := self.calibration_of(view, family)) is None:
                warnings.warn(UNCALIBRATED, stacklevel=2)
            keys = [(seed, sample) for sample in range(len(problem.params))]
            calibration = calibration or Calibration.guessed(len(view.description.fields))
            problem = with_members(problem, Disturbance(problem, calibration, range(members), keys))
        frames = problem.predicted(problem.with_gaps(self(problem, steps).frames))
        frames = frames.flip(-2) if is_flipped else frames
        return frames if members is None else frames.unflatten(0, (1 + members, -1))[1:]

    def calibration_of(self, view: FamilyView, family: str | None = None) -> Calibration | None:
        """How the ensembles of a view's family are disturbed, if that was calibrated when the model was trained."""
        only = next(iter(self.families)) if len(self.families) == 1 else None
        name = family or (view.description.family if view.description.family in self.families else only)
        calibration = self.calibrations.get(name or "")
        return calibration if calibration and len(calibration.locality) == len(view.description.fields) else None

    def _tensors_of(self, family: str | None, *arrays: Any) -> tuple[Any, Any, Any, Any, bool]:
        """The history, static fields and forcing as tensors; an xarray's last date, and whether it was flipped."""
        tensors = []
        last_time: Any = None
        is_flipped = False
        for group, values in zip(("fields", "static", "forcing"), arrays, strict=True):
            if is_labelled(values):
                is_known = family or len(self.families) == 1 or not self.takes_any_family
                found = unlabelled(values, group, self.view(family).description if is_known else None)
                values = found.values
                if group == "fields":
                    _, last_time, is_flipped = found
            tensors.append(None if values is None else as_tensor(values, "history" if group == "fields" else group))
        return tensors[0], tensors[1], tensors[2], last_time, is_flipped

    def self_check(
        self,
        history: Tensor,
        *,
        family: str | None = None,
        static: Tensor | None = None,
        forcing: Tensor | None = None,
        domain: Domain | None = None,
    ) -> Tensor:
        """Forecast the last frame of `history` from those before it. Only a model that takes any family can.

        Args:
            history: (batch, time, field, *space), with three frames or more.
            family: As for `rollout`.
            static: As for `rollout`.
            forcing: As for `rollout`, with at least the frames of the history.
            domain: As for `rollout`.

        Returns:
            (batch,): the error over that of persistence. At one or more, do not trust a forecast. It is NaN if the
            last frame is missing or repeats the one before, or if fewer than three frames have values.
        """
        if not self.takes_any_family:
            raise OpmixError("Only a model that takes any family, such as that of recipe=shared, can check itself.")
        history, static, forcing, *_ = self._tensors_of(family, history, static, forcing)
        view = self._view_of_input(family, history, static, forcing, domain)
        if forcing is not None:  # one more frame is asked for, and not read
            given = min(history.shape[1], forcing.shape[1])
            forcing = forcing[:, [*range(given), given - 1]]
        return self.check_on(problem_of(view, history, 1, None, static, forcing, domain))

    def check_on(self, problem: Problem) -> Tensor:
        """The `self_check` of a standardised batch."""
        return self_check(lambda earlier: self(earlier, 1).frames[0], problem)

    def _view_of_input(
        self,
        family: str | None,
        history: Tensor | None,
        static: Tensor | None,
        forcing: Tensor | None,
        domain: Domain | None,
    ) -> FamilyView:
        if not self.takes_any_family:
            return self.view(family)
        usual = self.view(family).description if family or len(self.families) == 1 else None
        description = description_of(history, static, forcing, domain, usual.domain if usual else None)
        has_constraints = self.settings.conserve or self.settings.positive
        if usual and has_constraints and len(usual.fields) == len(description.fields):
            # The constraints refer to the fields by the names that they had in training.
            description = replace(description, family=usual.family, fields=usual.fields)
        return self.view_of(unscaled_spec(description))


def as_forecaster(model: Model) -> Forecaster:
    """Give a model the methods of `Forecaster`, in place. Its weights keep their names."""
    if not isinstance(model, Forecaster):
        model.__class__ = _forecaster_class(type(model))
    return cast(Forecaster, model)


@functools.cache
def _forecaster_class(model_class: type[Model]) -> type[Forecaster]:
    # Pickle finds a class by its name, and this one has none in any module.
    members = {"__reduce_ex__": lambda model, _: (_empty_forecaster, (model_class,), model.__getstate__())}
    return type(model_class.__name__, (model_class, Forecaster), members | {"__doc__": Forecaster.__doc__})


def _empty_forecaster(model_class: type[Model]) -> Forecaster:
    return object.__new__(_forecaster_class(model_class))
