"""The interface between a model and the rest of opmix."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from data_tools.errors import OpmixError, suggestion
from data_tools.format.dataset import Dataset
from data_tools.memory import require_memory
from framework.layers.initialisation import require_allocatable
from framework.models import FORECASTERS
from framework.models.calibration import Calibration
from framework.models.constraints import Constraints
from framework.models.problem import Problem
from framework.models.readout.readout import Readout
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.starts import Starts
from framework.models.view import FamilyView
from framework.models.weight_roles import WeightRole

_BYTES_FOR_A_VALUE = 64  # of a history, at the least, in a model whose `memory_factor` is one
_FRAMES_AT_ONCE = 10
_MIXTURE = {"_target_": "mixture"}


class Rollout(NamedTuple):
    """The result of calling a model."""

    frames: Tensor  # (step, *space, batch, field), standardised
    context: Any  # from `Model.prepare`


class Model(nn.Module, ABC):
    """A model that predicts frames. Training, evaluation, saving, export and placement know a model by this alone.

    It sees only standardised frames: `Forecaster` adds what takes a user's data. Any model trains on the data axis;
    the work of its `Experts`, if it has some, can also be placed on the expert and space axes.

    Attributes:
        takes_any_family: Whether no weight belongs to a family, so that the model takes any fields on any domain.
        takes_any_step: Whether it is continuous in time. It then follows `Problem.intervals`, and can start from fewer
            frames than its window.
        takes_effort: Whether it searches as it forecasts, for as long as `Problem.effort` says. At 0 it does not.
            In a rollout that estimates its own error, it calls `Problem.on_fusion` in every step.
        needs_full_float32: Whether rounding would spoil its work outside its `Experts`. TF32 is then kept to those.
        findings: What `discover` found, by family. It is saved with the weights.
        readouts: By family, what reads its quantities from the frames. They are saved with the weights too.
        memory_factor: About how many times as much memory it needs for one history as a plain mixture does.
        starts: By family, a few states of the training data, from which a new design is run. They are saved with it.
    """

    takes_any_family: ClassVar[bool] = False
    takes_any_step: ClassVar[bool] = False
    takes_effort: ClassVar[bool] = False
    needs_full_float32: ClassVar[bool] = False
    memory_factor: ClassVar[int] = 1

    def __init__(self, settings: ModelSettings, families: Sequence[FamilySpec]) -> None:
        super().__init__()
        self.settings = settings
        self.families = {spec.description.family: spec for spec in families}
        self.calibrations: dict[str, Calibration] = {}  # what `val` showed, by family
        self.findings: dict[str, Any] = {}
        self.readouts: dict[str, Readout] = {}
        self.trained_steps = 0
        self.starts: dict[str, Starts] = {}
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
        view = self._new_view(spec.with_transforms_of(list(self.families.values()))).to(self.views[0].increment)
        view.is_foreign = True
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

    def forward(
        self, problem: Problem, steps: int, recompute: bool = False, each: Callable[[Tensor], None] | None = None
    ) -> Rollout:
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
        return Rollout(torch.stack(kept), context)

    def frames_after(self, problem: Problem, steps: int, context: Any, recompute: bool = False) -> Iterator[Tensor]:
        """Yield the frames of `forward` one by one, keeping only the window. `context` is what `prepare` returned."""
        window = max(problem.view.window, 1)
        # A model in continuous time may start from a short history, which then grows to its full window.
        most_kept = max(window, problem.view.full_window) if self.takes_any_step else window
        # By index: torch.export cannot load a graph that unpacks an empty slice.
        frames = [*(problem.frames[index] for index in range(window - 1)), problem.persistence()]
        constraints = Constraints(problem) if any(problem.view.conserved + problem.view.positive) else None
        share = problem.lesson.through_steps if problem.lesson else 1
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
            frames = [*frames, frame if share == 1 else frame.detach().lerp(frame, share)][-most_kept:]
            yield frame


def forecaster_class(settings: ModelSettings) -> type[Model]:
    """The class of the model that `settings` name."""
    return FORECASTERS.load("model.forecaster", str((settings.forecaster or _MIXTURE).get("_target_")))


def meta_model(settings: ModelSettings, families: Sequence[FamilySpec]) -> Model:
    """Build the model that `settings` name on the meta device, where its weights have shapes but no memory."""
    spec = settings.forecaster or _MIXTURE
    with torch.device("meta"):
        model = FORECASTERS.build("model.forecaster", spec, settings=settings, families=families)
    require_allocatable(model)
    return model
