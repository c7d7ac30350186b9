"""The interface between a model and the rest of opmix."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from data_tools.errors import OpmixError, suggestion
from data_tools.format.dataset import Dataset
from data_tools.geometry.domain import Domain
from data_tools.memory import require_memory
from framework.bases.tracing import can_read_values
from framework.forecasting import FORECASTERS
from framework.forecasting.constraints import Constraints
from framework.forecasting.ensembles import UNCALIBRATED, Calibration, Disturbance, require_members, with_members
from framework.forecasting.inputs.any_family import description_of, unscaled_spec
from framework.forecasting.inputs.arguments import Params, problem_of, with_date, with_time_step
from framework.forecasting.inputs.arrays import as_tensor, is_labelled, unlabelled
from framework.forecasting.inputs.familiarity import UnfamiliarInputWarning
from framework.forecasting.problem import Problem
from framework.forecasting.self_check import self_check, self_check_warning
from framework.forecasting.settings import FamilySpec, ModelSettings
from framework.forecasting.view import FamilyView
from framework.forecasting.weight_roles import WeightRole
from framework.operators.initialisation import require_allocatable

_BYTES_FOR_A_VALUE = 64  # of a history, at the least, in a model whose `memory_factor` is one
_FRAMES_AT_ONCE = 10
_MIXTURE = {"_target_": "mixture"}


class Forecast(NamedTuple):
    """The result of calling a forecaster."""

    frames: Tensor  # (step, *space, batch, field), standardised
    context: Any  # from `Forecaster.prepare`


class Forecaster(nn.Module, ABC):
    """A model that predicts frames. Training, evaluation, saving, export and placement know a model by this alone.

    A subclass is built as `Subclass(settings, families, **arguments)`, and needs only `next_frame`. It is built on
    the meta device and then given memory, so it can have no buffers, and each module with parameters of its own needs
    a `reset_parameters`. Any model trains on the data axis; the work of its `Experts`, if it has some, can also be
    placed on the expert and space axes.

    Attributes:
        takes_any_family: Whether no weight belongs to a family, so that the model takes any fields on any domain.
            Its forecasts then come with a `self_check`.
        takes_any_step: Whether it is continuous in time. It then follows `Problem.intervals`, and can start from fewer
            frames than its window.
        findings: What `discover` found, by family. It is saved with the weights.
        memory_factor: About how many times as much memory it needs for one history as a plain mixture does.
    """

    takes_any_family: ClassVar[bool] = False
    takes_any_step: ClassVar[bool] = False
    memory_factor: ClassVar[int] = 1

    def __init__(self, settings: ModelSettings, families: Sequence[FamilySpec]) -> None:
        super().__init__()
        self.settings = settings
        self.families = {spec.description.family: spec for spec in families}
        self.calibrations: dict[str, Calibration] = {}  # of ensembles, by family
        self.findings: dict[str, Any] = {}
        self.trained_steps = 0
        self._views = nn.ModuleList(map(self._new_view, families))

    @abstractmethod
    def next_frame(self, problem: Problem, frames: Sequence[Tensor], step: int, context: Any) -> Tensor:
        """Predict one frame.

        Args:
            problem: The batch's family, domain, parameters, static fields and forcing.
            frames: The newest `problem.view.window` frames, oldest first, each (*space, batch, field) and
                standardised. A steady family has one, of zeros.
            step: How many frames of this rollout were predicted before.
            context: What `prepare` returned.

        Returns:
            The next frame, in the same form.
        """

    def prepare(self, problem: Problem) -> Any:
        """Compute what all the steps of one rollout share. By default there is nothing."""
        return None

    def start_from(self, datasets: Mapping[str, Dataset]) -> None:
        """Set weights from the train splits, by family, before training starts or goes on. By default it sets none.

        Every rank calls this, on the CPU. What it does must depend on the data alone.
        """

    def discover(self, datasets: Mapping[str, Dataset], earlier: Mapping[str, Any]) -> dict[str, Any]:
        """Find what the model needs besides weights, such as an equation, before the first step. By default nothing.

        Args:
            datasets: The train splits, by family.
            earlier: By family, the findings of a model that is being fine-tuned on the same channels and grid.

        Returns:
            JSON by family, for `adopt`.
        """
        return {}

    def adopt(self, findings: Mapping[str, Any]) -> None:
        """Take what `discover` returned, in training or when the model is loaded."""
        self.findings = dict(findings)

    def review(self, family: str, validation_error: Callable[[], float]) -> None:
        """After training, revise a family's findings by the model's error on `val`. By default it revises none.

        Every rank calls this, and gets the same errors.
        """

    @property
    def needs_training(self) -> bool:
        """Whether its findings leave anything to learn. If not, training ends after one step."""
        return True

    @staticmethod
    def penalty(context: Any) -> Tensor | float:
        """The model's own term of the loss, from what `prepare` returned. `objective.diversity` weights it."""
        return 0.0

    def weight_roles(self) -> dict[Tensor, WeightRole]:
        """Say what each weight holds, for fine-tuning and Muon. By default all families share all weights."""
        return {weight: WeightRole("all", name) for name, weight in self.named_parameters()}

    def explain(self, problem: Problem) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What the report may show of the model: facts for JSON, and fields (item, *space, batch, field), by name."""
        return {}, {}

    @property
    def views(self) -> list[FamilyView]:
        """The window, domain and scales of each family."""
        return cast(list[FamilyView], list(self._views))

    def view(self, family: str | None = None) -> FamilyView:
        """The window, domain and scales of one family. A model of a single family needs no name."""
        if family is None and len(self.families) > 1:
            raise OpmixError(f"This model knows several families. Give family=, one of: {', '.join(self.families)}.")
        if family is not None and family not in self.families:
            raise OpmixError(f"This model has no family {family}. {suggestion(family, self.families)}")
        return next(view for view in self.views if family in (None, view.description.family))

    def view_of(self, spec: FamilySpec) -> FamilyView:
        """The view of any data, if the model takes any family; and else that of its family of this name."""
        description = spec.description
        if not self.takes_any_family:
            return self.view(description.family)
        view = self._new_view(spec).to(self.views[0].increment)
        channels = len(description.fields + description.static + description.forcing)
        values = math.prod(description.domain.shape) * channels * min(view.window, _FRAMES_AT_ONCE)
        work = f"Forecasting {channels} field(s) on a {description.domain}"
        require_memory(_BYTES_FOR_A_VALUE * self.memory_factor * values, work, "Use a coarser grid, or fewer fields.")
        return view

    def _new_view(self, spec: FamilySpec) -> FamilyView:
        if self.takes_any_family and spec.description.steady:
            found = f"{spec.description.family} is steady, and this model reads an equation from a history"
            raise OpmixError(f"{found}. Use recipe=fit.")
        return FamilyView(spec, self.settings, self.memory_factor, self.takes_any_step, self.takes_any_family)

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

    def forward(
        self, problem: Problem, steps: int, recompute: bool = False, each: Callable[[Tensor], None] | None = None
    ) -> Forecast:
        """Predict `steps` standardised frames. With `recompute`, the backward pass runs each again, to save memory.

        With `each`, the frames are handed to that as they come, and only the last is returned.
        """
        context = self.prepare(problem)
        kept = []
        for frame in self.frames_after(problem, steps, context, recompute):
            kept.append(frame)
            if each:
                each(frame)
                del kept[:-1]
        return Forecast(torch.stack(kept), context)

    def frames_after(self, problem: Problem, steps: int, context: Any, recompute: bool = False) -> Iterator[Tensor]:
        """Yield the frames of `forward` one by one, keeping only the window. `context` is what `prepare` returned."""
        window = max(problem.view.window, 1)
        # A model in continuous time may start from a short history, which then grows to its full window.
        most_kept = max(window, problem.view.full_window) if self.takes_any_step else window
        # By index: torch.export cannot load a graph that unpacks an empty slice.
        frames = [*(problem.frames[index] for index in range(window - 1)), problem.persistence()]
        constraints = Constraints(problem) if any(problem.view.conserved + problem.view.positive) else None
        for step in range(steps):
            arguments = (problem, frames, step, context)
            if recompute:
                with set_checkpoint_early_stop(False):  # or it could leave out a collective that other ranks wait in
                    frame = checkpoint(self.next_frame, *arguments, use_reentrant=False)
            else:
                frame = self.next_frame(*arguments)
            if problem.disturb:
                frame = problem.disturb(step, frames[-1], frame)
            if constraints:
                frame = constraints(frame)
            if problem.view.has_constants:
                frame = frames[-1].where(problem.view.is_constant, frame)
            frames = [*frames, frame][-most_kept:]
            yield frame


def forecaster_class(settings: ModelSettings) -> type[Forecaster]:
    """The class of the model that `settings` name."""
    return FORECASTERS.load("model.forecaster", str((settings.forecaster or _MIXTURE).get("_target_")))


def meta_model(settings: ModelSettings, families: Sequence[FamilySpec]) -> Forecaster:
    """Build the model that `settings` name on the meta device, where its weights have shapes but no memory."""
    spec = settings.forecaster or _MIXTURE
    with torch.device("meta"):
        model = FORECASTERS.build("model.forecaster", spec, settings=settings, families=families)
    require_allocatable(model)
    return model
