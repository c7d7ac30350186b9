"""Forecast the left-out equations zero-shot, for the report of a run. Their trajectories are solved, and not kept."""

import hashlib
import tempfile
from pathlib import Path

import torch

from data_tools.format.dataset import Dataset, open_dataset
from data_tools.solvers import FAMILIES
from data_tools.sources.generation import Generation, GenerationSettings, SplitSize
from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.progress import ScoredRows
from framework.evaluation.reporting.snapshots import Snapshots
from framework.evaluation.results import Case, Result
from framework.evaluation.rollouts import beside_truth
from framework.evaluation.scoring.all_scores import AllScores
from framework.evaluation.scoring.scores import FrameChunk
from framework.evaluation.scoring.summary import attributions_among, summarise
from framework.evaluation.settings import LEFT_OUT_RESOLUTIONS, EvaluationSettings
from framework.inference.matching import view_for
from framework.placement.process_group import ProcessGroup
from framework.saving.models import SavedModel
from framework.saving.run_folder import RunFolder


class ZeroShotEvaluator:
    """Scores a saved model that takes any family, whole and on the CPU, on so many `trajectories` of each equation."""

    def __init__(self, model_folder: Path, model_name: str, trajectories: int) -> None:
        saved = SavedModel(model_folder)
        self._model = saved.build()
        self._model_name = model_name
        self._trajectories = trajectories
        self._inputs = hashlib.sha256(repr((saved.weights.fingerprint, trajectories)).encode()).hexdigest()

    @torch.no_grad()
    def evaluate(self, run: RunFolder, case: Case) -> None:
        """Store the result of one equation in the run's folder, unless a job that was stopped has done so."""
        scored = ScoredRows(case.progress(run), self._inputs, ProcessGroup())
        if scored.count and case.path(run, ".json").exists():
            return
        with tempfile.TemporaryDirectory(prefix="opmix-") as folder:
            dataset = self._solved(case, Path(folder))
            split = EvaluationSet(dataset, view_for(self._model, dataset, None), EvaluationSettings())
            params = dict(dataset.read(0, 0, 1).params)
            scores = AllScores(split, split.starts)
            snapshots = Snapshots(split.matching.domain, range(split.steps), 1)

            def take(chunk: FrameChunk) -> None:
                scores.add(chunk)
                snapshots.add(chunk)

            rows = beside_truth(self._model, split, split.starts, take, self._model)
            rows |= {name: values.numpy() for name, values in scores.rows().items()}
        data = dataset.description
        details = {
            "model": self._model_name,
            "domain": str(data.domain),
            "fields": data.fields,
            "given_frames": split.given,
            "params": params,
            "equation": next(
                (one.equation for one in attributions_among(rows)[:1] if one.is_carried_by_equation), None
            ),
        }
        Result(summarise(rows, range(len(split.starts)), data.fields), details, snapshots.pictures()).write(run, case)
        scored.add(rows)
        scored.save()

    def _solved(self, case: Case, folder: Path) -> Dataset:
        """The case's split, in which each trajectory has parameters of its own."""
        solver = {"_target_": case.family, "resolution": LEFT_OUT_RESOLUTIONS[case.family]}
        sizes = GenerationSettings(id=SplitSize(environments=self._trajectories, trajectories=1))
        generation = Generation(FAMILIES.build("zero_shot.equations", solver), sizes, folder, only=[case.split])
        for _ in generation.run():
            pass
        return open_dataset(folder, case.split)
