"""Choose the quickest path that agrees with the plain one, and keep that choice for when the run is resumed."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from data_tools.errors import OpmixError
from data_tools.files import read_json
from data_tools.notices import Notice
from framework.models.model import Model
from framework.placement.device_mesh import DeviceMesh
from framework.replay.graphs import QUICK_PATH, cause_of, has_graphs, log_notice
from framework.saving.run_folder import RunFolder
from framework.saving.run_outputs import run_output
from framework.training.losses import Objective
from framework.training.quick_path.trials import ReadGroup, Timing, Trials
from framework.training.settings import TrainSettings
from framework.training.step_path import StepPath

logger = logging.getLogger(__name__)
_TIMED_FAMILIES = 3
_DECIDING = ("kernels", "cuda_graphs", "recompute", "precision", "compile", "micro_batch")


def path_for(
    model: Model,
    ranks: DeviceMesh,
    settings: TrainSettings,
    zero: int,
    objective: Objective,
    read: ReadGroup,
    run: RunFolder,
) -> StepPath:
    """The path of a run. On a GPU it is chosen by trials, unless the run has chosen under the same conditions."""
    if not has_graphs(ranks.device):
        recomputes = ranks.device.type == "cpu" if settings.recompute is None else settings.recompute
        return StepPath(settings.kernels, recomputed=tuple(model.families) if recomputes else ())
    conditions = {name: getattr(settings, name) for name in _DECIDING} | {
        "devices": sorted(set(ranks.world.all_gather_object(torch.get_device_module(ranks.device).get_device_name()))),
        "torch": str(torch.__version__),
        "placement": [ranks.data.size, ranks.expert.size, ranks.space.size],
        "zero": zero,
    }
    if path := ranks.world.all_gather_object(_kept_path(run, conditions) if ranks.is_main else None)[0]:
        logger.info("The steps use %s, as before.", path)
        return path
    choice = _Choice(Trials(model, ranks, settings, objective, read), list(model.families))
    path = choice.quickest(settings.kernels, settings.cuda_graphs, zero)
    torch.get_device_module(ranks.device).empty_cache()
    for reason in choice.reasons:
        log_notice(reason)
    times = ", ".join(f"{name} {1000 * seconds:.3g} ms" for name, seconds in choice.seconds.items())
    logger.info("The steps use %s.%s", path, f" A group took: {times}." if times else "")
    if path.recomputed and settings.recompute is None:
        logger.info("To fit the memory, the backward pass recomputes the frames of %s.", ", ".join(path.recomputed))
    if ranks.is_main:
        found = {"seconds": choice.seconds, "reasons": list(map(str, choice.reasons))}
        run_output(run, run.quick_path).write_json({"conditions": conditions, **asdict(path), **found})
    return path


def _kept_path(run: RunFolder, conditions: dict[str, Any]) -> StepPath | None:
    """The path that a run with checkpoints has chosen under these conditions, if its record can be read."""
    try:
        kept = read_json(run.quick_path)
        path = StepPath(bool(kept["kernels"]), bool(kept["graphs"]), tuple(kept["recomputed"]))
        return path if run.checkpoints() and kept["conditions"] == conditions else None
    except (OSError, OpmixError, KeyError, TypeError):
        return None


class _Choice:
    """The trials of one start, and what they showed.

    Attributes:
        seconds: What a group took on each path that agreed, as a mean over the families that were timed.
        reasons: Why a quick path was left out.
    """

    def __init__(self, trials: Trials, families: list[str]) -> None:
        self.seconds: dict[str, float] = {}
        self.reasons: list[Notice] = []
        self._trials = trials
        self._families = families
        self._replayed: set[StepPath] = set()  # the paths with graphs on which some family could be captured

    def quickest(self, kernels: bool, graphs: bool, zero: int) -> StepPath:
        """The quickest path that agrees with the plain one, among those with `kernels` and `graphs` allowed."""
        if graphs and zero >= 2:
            self._note(f"ZeRO-{zero} exchanges gradients within the backward pass, which no CUDA graph can then hold.")
            graphs = False
        kernels = kernels and all(map(self._kernels_agree, self._families))
        paths = [StepPath(own, captured) for captured in sorted({False, graphs}) for own in sorted({False, kernels})]
        seconds = self._time(paths) if len(paths) > 1 else {paths[0]: 0.0}
        best = min(seconds, key=seconds.__getitem__)
        if best != paths[-1] and paths[-1] in seconds:
            self._note(f"The steps do not use {paths[-1]}, which were no quicker.")
        return self._trials.fitted(best.kernels, best.graphs, self._families)

    def _kernels_agree(self, family: str) -> bool:
        trials = self._trials

        def fault() -> str | None:
            expected, found = (trials.outcome(trials.fitted(own, False, [family]), family) for own in (False, True))
            return trials.fault(found, expected, family)

        return self._passes(StepPath(), family, fault)

    def _time(self, paths: list[StepPath]) -> dict[StepPath, float]:
        """The seconds of the plain path, which comes first, and of those others that agree with it."""
        plain, *quick = paths
        families = self._timed_families()
        seconds: dict[StepPath, float] = defaultdict(float)
        for family in families:
            expected = self._trials.timing(self._trials.fitted(False, False, [family]), family, None)
            seconds[plain] += expected.seconds
            quick = [path for path in quick if self._adds_time(path, family, expected, seconds)]
        left = [path for path in (plain, *quick) if not path.graphs or path in self._replayed]
        self.seconds = {str(path): seconds[path] / len(families) for path in left}
        return {path: seconds[path] for path in left}

    def _adds_time(self, path: StepPath, family: str, expected: Timing, seconds: dict[StepPath, float]) -> bool:
        """Add a path's time on one family to `seconds`, and return whether it agreed with the plain one."""

        def fault() -> str | None:
            graphs = self._trials.new_graphs() if path.graphs else None
            found = self._trials.timing(self._trials.fitted(path.kernels, path.graphs, [family]), family, graphs)
            seconds[path] += found.seconds
            refusals = graphs.refusals if graphs else []
            if mismatch := next((one.reason for one in refusals if one.is_fault), None):
                return mismatch
            self.reasons += [one.notice() for one in refusals if one.notice() not in self.reasons]
            if graphs and not refusals and self._trials.may_capture(family):
                self._replayed.add(path)
            return self._trials.fault(found.outcome, expected.outcome, family)

        return self._passes(path, family, fault)

    def _timed_families(self) -> list[str]:
        """The first few families that may be captured, or else the first few."""
        capturable = filter(self._trials.may_capture, self._families)
        return list(itertools.islice(capturable, _TIMED_FAMILIES)) or self._families[:_TIMED_FAMILIES]

    def _passes(self, path: StepPath, family: str, fault: Callable[[], str | None]) -> bool:
        """Whether a trial finds no fault on any rank. An error that it raises is one, since the plain path may work."""
        try:
            found = fault()
        except Exception as error:
            found = f"the trial failed ({cause_of(error)})"
        if found := self._trials.first_of_any_rank(found):
            self.reasons.append(Notice.warning(QUICK_PATH, f"the steps do not use {path}: on {family}, {found}."))
        return not found

    def _note(self, text: str) -> None:
        self.reasons.append(Notice.note(QUICK_PATH, text))
