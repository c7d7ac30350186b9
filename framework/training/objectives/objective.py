"""Each sample's risks: opmix's own, and those of the user's terms."""

import torch
from torch import Tensor

from data_tools.registry import users_callable
from framework.models.frames import by_sample, frames_of, ignoring_gaps
from framework.models.problem import Problem
from framework.training.objectives.losses import risks_over_persistence, sample_risks
from framework.training.objectives.settings import ObjectiveSettings

_NOT_ARGUMENTS = ("weight", "families")


class Objective:
    """Computes each sample's risks, as the settings say. It imports the user's terms."""

    def __init__(self, settings: ObjectiveSettings) -> None:
        self.settings = settings
        self._terms = {}
        for name, spec in settings.terms.items():
            if isinstance(spec, dict):
                spec = {key: value for key, value in spec.items() if key not in _NOT_ARGUMENTS}
            self._terms[name] = users_callable(f"objective.terms.{name}", spec)

    def risks(self, problem: Problem, prediction: Tensor) -> Tensor:
        """(sample, step, risk) of standardised frames: the prediction's, the frequency's, and each of the user's."""
        view = problem.view
        truth = problem.targets()
        options = self._field_weights(problem), problem.has_gaps_in_targets
        if self.settings.over_persistence:
            risks = risks_over_persistence(prediction, truth, problem.persistence(), problem.domain, *options)
        else:
            risks = sample_risks(prediction, truth, problem.domain, view.fields.std, self.settings.relative, *options)
        if not self._terms:
            return risks
        before, predicted, true = map(problem.physical, (problem.persistence()[None], prediction, truth))
        family = view.description.family
        own = []
        for name, term in self._terms.items():
            applies = family in self.settings.terms[name].get("families", [family])
            own_copy = ignoring_gaps(predicted) if problem.has_gaps_in_targets else predicted
            frames = frames_of(problem, 0, before, own_copy, true)
            own.append(by_sample(term, frames, f"objective.terms.{name}") if applies else risks.new_zeros(len(risks)))
        return torch.cat([risks, torch.stack(own, dim=-1)[:, None].expand(-1, risks.shape[1], -1)], dim=-1)

    def _field_weights(self, problem: Problem) -> Tensor | None:
        """Each field's weight in the loss, scaled to a mean of one. None if the recipe sets none."""
        if not (given := self.settings.field_weights):
            return None
        description = problem.view.description
        weights = [given.get(f"{description.family}/{name}", given.get(name, 1.0)) for name in description.fields]
        return problem.params.new_tensor(weights) * len(weights) / (sum(weights) or 1)
