"""The zero-shot mixture."""

import itertools
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from framework.bases.selection import direction_names
from framework.bases.tracing import can_read_values
from framework.models.problem import Problem
from framework.models.second_start import FEWEST_FRAMES, earlier_start
from framework.models.shared.model import Identified, SharedMixture
from framework.models.shared.proposals import form_scores
from framework.models.zero_shot.equation.expert import EquationExpert
from framework.models.zero_shot.experts import EXPERTS, LISTED
from framework.models.zero_shot.fusion import FusedRollout
from framework.models.zero_shot.gate import Gate
from framework.models.zero_shot.hybrid import hybrid, is_offered
from framework.models.zero_shot.panel import Panel, Rollouts

GATE = "gate"  # its key in the findings
_USUAL_EFFORT = 1.0


class ZeroShotMixture(SharedMixture):
    """The shared network beside other experts that read the history. A gate fuses their forecasts.

    At an effort of 0, in training, and with too few frames to test the experts, the model is the network alone. The
    gate's weights are among the findings, since no gradient of a rollout reaches them.
    """

    takes_effort = True

    def discover(self, datasets: Mapping[str, Dataset], earlier: Mapping[str, Any]) -> dict[str, Any]:
        """The gate of the model that is being fine-tuned, if there is one."""
        return dict(earlier)

    def adopt(self, findings: Mapping[str, Any]) -> None:
        """Take a gate. With none, the shares follow from the rule of the second start."""
        Gate.from_json(findings.get(GATE, {}))  # which refuses a damaged one
        super().adopt(findings)

    def prepare(self, problem: Problem) -> Any:
        """Let each expert read the history, and test it on the held-back frames."""
        if not self._fuses(problem):
            return super().prepare(problem)
        gate = Gate.from_json(self.findings.get(GATE, {}))
        return FusedRollout(problem, _Starter(self, self._effort(problem)), gate)

    def next_frame(
        self, problem: Problem, frames: Sequence[Tensor], step: int, context: FusedRollout | Identified
    ) -> Tensor:
        """Fuse the experts' next frames. They follow their own rollouts, and not the fused `frames`."""
        if isinstance(context, FusedRollout):
            return context.next_frame(step, frames[-1])
        return super().next_frame(problem, frames, step, context)

    def frames_after(self, problem: Problem, steps: int, context: Any, recompute: bool = False) -> Iterator[Tensor]:
        """As for any model, but a fused step cannot be run again."""
        return super().frames_after(problem, steps, context, recompute and not isinstance(context, FusedRollout))

    def panel(self, problem: Problem, left_out: Collection[str] = ()) -> Panel:
        """The experts' forecasts of each frame with their evidence, from which the gate learns."""
        return Panel(problem, _Starter(self, self._effort(problem), left_out))

    def expert_forecasts(self, problem: Problem, steps: int) -> dict[str, Tensor]:
        """The own forecast of each expert that applies, by name: standardised, (step, *space, batch, field)."""
        if problem.view.window < FEWEST_FRAMES:
            raise OpmixError(f"The experts need {FEWEST_FRAMES} frames, and the history has {problem.view.window}.")
        start, earlier = _Starter(self, self._effort(problem)), earlier_start(problem)
        started = {name: start(name, problem, earlier) for name in EXPERTS}
        return {name: torch.stack([*itertools.islice(one.latest(), steps)]) for name, one in started.items() if one}

    def _fuses(self, problem: Problem) -> bool:
        if not can_read_values() or problem.lesson is not None or problem.frames.is_meta:
            return False
        return self._effort(problem) > 0 and problem.view.window >= FEWEST_FRAMES

    def _effort(self, problem: Problem) -> float:
        if problem.effort is not None:
            return problem.effort
        return 0 if self.training else _USUAL_EFFORT


class _Starter:
    """Starts the rollouts of each expert on one problem. The network's reading of it also serves the search."""

    def __init__(self, model: ZeroShotMixture, effort: float, left_out: Collection[str] = ()) -> None:
        self._model = model
        self._effort = effort
        self._left_out = left_out
        self._identified: Identified | None = None
        self._found: EquationExpert | None = None

    def __call__(self, name: str, problem: Problem, earlier: Problem) -> Rollouts | None:
        """The rollouts of the expert of this name, if it applies."""
        if name in self._left_out:
            return None
        if name == "network":
            return Rollouts(partial(self._network, problem), self._network(earlier, self._read(earlier)))
        if name == "equation":
            return self._equation(problem, earlier) if EquationExpert.applies(problem) else None
        if name == "hybrid":
            return self._hybrid(problem, earlier)
        expert, applies = LISTED[name]
        return Rollouts(partial(expert, problem), expert(earlier)) if applies(problem) and applies(earlier) else None

    @torch.no_grad()
    def _read(self, earlier: Problem) -> Identified:
        self._identified = self._identified or SharedMixture.prepare(self._model, earlier)
        return self._identified

    def _network(self, problem: Problem, identified: Identified | None = None) -> Iterator[Tensor]:
        return self._model.frames_after(problem, sys.maxsize, identified or SharedMixture.prepare(self._model, problem))

    def _equation(self, problem: Problem, earlier: Problem) -> Rollouts:
        proposed = partial(form_scores, self._read(earlier), directions=len(direction_names(problem.domain)))
        self._found = found = EquationExpert(problem, earlier, self._effort, proposed)
        return Rollouts(found.latest, found.earlier(), found.is_found, found.misfit, found.lines)

    def _hybrid(self, problem: Problem, earlier: Problem) -> Rollouts | None:
        if (found := self._found) is None or not (offered := is_offered(found, earlier)).any():
            return None
        latest = partial(hybrid, problem, found.latest_change(), self._network)
        return Rollouts(latest, hybrid(earlier, found.earlier_change(), self._network), offered, found.misfit)
