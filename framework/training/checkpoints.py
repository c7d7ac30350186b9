"""A checkpoint is a saved model with the optimiser's moments beside it. It appears whole or not at all."""

import logging
import math
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from data_tools.errors import OpmixError, differences
from data_tools.files import UNFINISHED, NewerFormatError, read_versioned, remove, write_json
from data_tools.notices import Notice
from framework.models.model import Model
from framework.placement.process_group import ProcessGroup
from framework.saving.models import SavedModel, write_model_file
from framework.saving.run_folder import TRAINING_FILE, RunFolder
from framework.saving.run_outputs import run_output
from framework.saving.tensor_files import Index, TensorFiles, host_copies, joint_index, shared_draft, write_own_file
from framework.training.engine.engine import Engine
from framework.training.progress import TrainingProgress
from framework.training.settings import TrainSettings

FORMAT_VERSION = 1
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint that has been opened and verified."""

    model: SavedModel
    moments: TensorFiles
    datasets: dict[str, str]
    progress: TrainingProgress

    @classmethod
    def read(cls, folder: Path, world: ProcessGroup) -> "Checkpoint":
        """Open a checkpoint, and refuse one that is damaged."""
        state = read_state(folder)
        moments = TensorFiles(folder, state["moments"], world)
        progress = TrainingProgress(**state.get("course", {}))
        return cls(SavedModel(folder, world), moments, state["datasets"], progress)


def input_fingerprints(sources: dict[str, str], pretrained: SavedModel | None) -> dict[str, str]:
    """The fingerprints of all that a run learns from: its sources', by family, and that of the model it starts from."""
    return sources | ({"the starting checkpoint": pretrained.weights.fingerprint} if pretrained else {})


def checkpoint_bytes(model: Model, settings: TrainSettings) -> int:
    """The size of a checkpoint of a whole model: its weights, two moments, and any average."""
    copies = 4 if settings.average > 1 else 3
    return copies * sum(weight.nbytes for weight in model.parameters())


def read_state(folder: Path) -> dict[str, Any]:
    """Read a checkpoint's training.json."""
    return read_versioned(folder / TRAINING_FILE, FORMAT_VERSION)


def require_same_inputs(folder: Path, before: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Refuse to go on from the checkpoint in `folder` if the fingerprints of its inputs have changed."""
    if changes := differences(before, now):
        raise OpmixError(
            f"The data have changed since {folder} was saved (fingerprints of {'; '.join(changes)}). "
            "Restore them, or choose another run_dir."
        )


def newest_whole_checkpoint(run: RunFolder, world: ProcessGroup) -> tuple[Checkpoint | None, dict[Path, Exception]]:
    """The checkpoint that a run goes on from, if it has any, and what is wrong with each of the later ones."""
    damaged: dict[Path, Exception] = {}
    for folder in reversed(world.all_gather_object(run.checkpoints())[0]):
        try:
            return Checkpoint.read(folder, world), damaged
        except NewerFormatError:
            raise
        except (OpmixError, FileNotFoundError, KeyError) as error:
            damaged[folder] = error
    if damaged:
        raise OpmixError(
            f"No checkpoint of this run can be read. The newest: {next(iter(damaged.values()))} "
            "To train from the start, move its checkpoints folder away, or choose another run_dir."
        )
    return None, damaged


def require_steps_left(checkpoint: Checkpoint, settings: TrainSettings) -> None:
    """Refuse to go on from a checkpoint that lies past the end of training."""
    if (step := checkpoint.model.step) > settings.steps:
        raise OpmixError(f"train.steps={settings.steps}, but this run has already taken {step} steps.")


class _Unfinished(NamedTuple):
    """A checkpoint whose files are being written."""

    model: Model
    step: int
    state: dict[str, Any]  # for training.json
    draft: Path
    publishing: ExitStack  # gives the draft its name when it closes
    indices: Future[list[Index]]  # of this rank's weights and moments


class Checkpoints:
    """The checkpoints of one run. It keeps the newest `keep`, and the best on val. All ranks call every method."""

    def __init__(self, run: RunFolder, fingerprints: dict[str, str], keep: int, world: ProcessGroup) -> None:
        self.run = run
        self.fingerprints = fingerprints
        self.keep = keep
        self.world = world
        self._writer = ThreadPoolExecutor(1)
        self._unfinished: _Unfinished | None = None

    @property
    def is_writing(self) -> bool:
        """Whether `finish` would have to wait for this rank's files."""
        return self._unfinished is not None and not self._unfinished.indices.done()

    def begin(
        self, engine: Engine, step: int, val_vrmse: float = math.nan, progress: TrainingProgress | None = None
    ) -> None:
        """Copy the weights and the moments after `step` steps, and start to write them in the background."""
        self.finish()
        state = {
            "val_vrmse": val_vrmse if math.isfinite(val_vrmse) else None,
            "course": asdict(progress or TrainingProgress()),
        }
        with ExitStack() as publishing:
            output = run_output(self.run, self.run.checkpoint(step))
            draft = publishing.enter_context(shared_draft(output, self.world))
            files = {"weights": host_copies(engine.weights()), "optimiser": host_copies(engine.moments())}
            indices = self._writer.submit(lambda: [write_own_file(draft, *file, self.world) for file in files.items()])
            self._unfinished = _Unfinished(engine.model, step, state, draft, publishing.pop_all(), indices)

    def finish(self) -> None:
        """Wait for the files of the checkpoint that has begun, if any. Then give it its name, and remove old ones."""
        if self._unfinished is None:
            return
        model, step, state, draft, publishing, indices = self._unfinished
        self._unfinished = None
        with publishing:
            weights, moments = (joint_index(index, self.world) for index in indices.result())
            if self.world.rank == 0:
                write_model_file(draft, model, weights, step)
                state = {"format_version": FORMAT_VERSION, **state, "datasets": self.fingerprints, "moments": moments}
                write_json(draft / TRAINING_FILE, state, indent=None)
        if self.world.rank == 0:
            self._prune()

    def close(self) -> None:
        """`finish`, and wait until the old checkpoints are gone."""
        self.finish()
        self._writer.shutdown()

    def newest(self) -> Checkpoint | None:
        """The newest checkpoint that is whole. Damaged ones after it are set aside, with a warning."""
        if self.world.rank == 0:  # not in the background, since a new draft may take the name of a killed job's
            for leftover in self.run.checkpoint(0).parent.glob(f".step-*{UNFINISHED}"):
                remove(leftover)
        checkpoint, damaged = newest_whole_checkpoint(self.run, self.world)
        if checkpoint:
            require_same_inputs(checkpoint.model.folder, checkpoint.datasets, self.fingerprints)
            self._set_aside(damaged, checkpoint.model.folder)
        return checkpoint

    def _set_aside(self, damaged: Mapping[Path, Exception], fallback: Path) -> None:
        self.world.barrier()
        if self.world.rank == 0:
            for folder, error in damaged.items():
                aside = folder
                while aside.exists():
                    aside = aside.with_name(f"damaged-{aside.name}")
                text = f"{folder.name} is damaged ({error}) Going on from {fallback.name}."
                logger.warning(Notice.warning("train", text))
                folder.rename(aside)

    def _prune(self) -> None:
        """Delete old checkpoints in the background. One that the user has changed, or added a file to, stays."""
        checkpoints = self.run.checkpoints()
        best = self.run.best_checkpoint()
        for folder in checkpoints[: -self.keep]:
            if folder != best:
                self._writer.submit(run_output(self.run, folder).remove)
