"""The zero-shot mixture."""

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from framework.bases.tracing import can_read_values
from framework.models.problem import Problem
from framework.models.second_start import FEWEST_FRAMES, earlier_start
from framework.models.shared.model import Identified, SharedMixture
from framework.models.zero_shot.experts import EXPERTS, LISTED
from framework.models.zero_shot.fusion import FusedRollout
from framework.models.zero_shot.gate import Gate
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

    def estimates_own_error(self, problem: Problem) -> bool:
        """Whether it fuses the experts for this problem."""
        if not can_read_values() or problem.lesson is not None or problem.frames.is_meta:
            return False
        return self._effort(problem) > 0 and problem.view.window >= FEWEST_FRAMES

    def prepare(self, problem: Problem) -> Any:
        """Let each expert read the history, and test it on the held-back frames."""
        if not self.estimates_own_error(problem):
            return super().prepare(problem)
        return FusedRollout(problem, self._start, Gate.from_json(self.findings.get(GATE, {})))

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

    def panel(self, problem: Problem) -> Panel:
        """The experts' forecasts of each frame with their evidence, from which the gate learns."""
        return Panel(problem, self._start)

    def expert_forecasts(self, problem: Problem, steps: int) -> dict[str, Tensor]:
        """The own forecast of each expert that applies, by name: standardised, (step, *space, batch, field)."""
        if problem.view.window < FEWEST_FRAMES:
            raise OpmixError(f"The experts need {FEWEST_FRAMES} frames, and the history has {problem.view.window}.")
        earlier = earlier_start(problem)
        started = {name: self._start(name, problem, earlier) for name in EXPERTS}
        return {name: torch.stack([*itertools.islice(one.latest(), steps)]) for name, one in started.items() if one}

    def _effort(self, problem: Problem) -> float:
        if problem.effort is not None:
            return problem.effort
        return 0 if self.training else _USUAL_EFFORT

    def _start(self, name: str, problem: Problem, earlier: Problem) -> Rollouts | None:
        """The rollouts of the expert of this name, if it applies."""
        if name == "network":
            return Rollouts(partial(self._network, problem), self._network(earlier))
        if name == "equation":
            return None
        expert, applies = LISTED[name]
        if not (applies(problem) and applies(earlier)):
            return None
        return Rollouts(partial(expert, problem), expert(earlier))

    def _network(self, problem: Problem) -> Iterator[Tensor]:
        yield from self.frames_after(problem, sys.maxsize, super().prepare(problem))
