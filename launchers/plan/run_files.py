"""Refuse a launch that would replace a user's files, or that cannot go on from the run's checkpoints."""

from collections.abc import Mapping, Sequence

from data_tools.outputs import require_folder
from framework.evaluation.results import Case
from framework.placement.process_group import ProcessGroup
from framework.run_folder import RunFolder
from framework.run_outputs import run_output
from framework.training.checkpoints import newest_whole_checkpoint, read_state, require_same_inputs, require_steps_left
from launchers.config.recipe import Recipe


def require_replaceable_files(recipe: Recipe) -> None:
    """Refuse a run folder in which the settings, metrics.json or the report would take the place of a user's files."""
    run = recipe.run
    outputs = [run.config]
    require_folder(run.root / "jobs")
    if not recipe.rules.only_imports:
        outputs += [run.metrics, run.report]
    for path in outputs:
        run_output(run, path).require_replaceable()


def require_replaceable_results(run: RunFolder, cases: Sequence[Case]) -> None:
    """Refuse a run folder in which the scores of these cases would take the place of a user's files."""
    for case in cases:
        for output in (case.progress(run), *(run_output(run, case.path(run, suffix)) for suffix in (".json", ".npz"))):
            output.require_replaceable()


def require_replaceable_training(run: RunFolder) -> None:
    """Refuse a run folder in which the log, the model or a checkpoint would take the place of a user's files."""
    for folder in (run.tensorboard, run.checkpoint(0).parent):
        require_folder(folder)
    strangers = sorted(set(run.named_like_checkpoints()) - set(run.checkpoints()))
    for path in (run.model, run.log, run.divergence, *strangers):
        run_output(run, path).require_replaceable()


def require_resumable(recipe: Recipe, fingerprints: Mapping[str, str], has_training_left: bool) -> None:
    """Refuse inputs other than those that the run has trained on. The fingerprint of data yet to be made is ""."""
    folders = recipe.run.checkpoints()[-1:]
    if has_training_left and (checkpoint := newest_whole_checkpoint(recipe.run, ProcessGroup())[0]):
        require_steps_left(checkpoint, recipe.train)
        folders = [checkpoint.model.folder]
    for folder in folders:
        before = read_state(folder)["datasets"]
        now = {name: known or before.get(name, "new") for name, known in fingerprints.items()}
        require_same_inputs(folder, before, now)
