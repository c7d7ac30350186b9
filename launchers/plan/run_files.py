"""Refuse a launch that would replace a user's files, or that cannot go on from the run's checkpoints."""

from collections.abc import Mapping, Sequence

from data_tools.outputs import require_all_replaceable, require_folder
from framework.evaluation.results import Case
from framework.placement.process_group import ProcessGroup
from framework.saving.run_outputs import run_output
from framework.training.checkpoints import newest_whole_checkpoint, read_state, require_same_inputs, require_steps_left
from launchers.config.recipe import Recipe


def require_replaceable_files(recipe: Recipe, cases: Sequence[Case] = (), trains: bool = False) -> None:
    """Refuse a run folder in which the settings, the scores or any training would take the place of a user's files."""
    run = recipe.run
    folders = [run.root / "jobs"]
    paths = [run.config] if recipe.rules.only_imports else [run.config, run.metrics, run.report]
    if trains:
        folders += [run.tensorboard, run.checkpoint(0).parent]
        strangers = sorted(set(run.named_like_checkpoints()) - set(run.checkpoints()))
        paths += [run.model, run.log, run.divergence, *strangers]
    paths += [case.path(run, suffix) for case in cases for suffix in (".json", ".npz")]
    for folder in folders:
        require_folder(folder)
    require_all_replaceable([run_output(run, path) for path in paths] + [case.progress(run) for case in cases])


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
