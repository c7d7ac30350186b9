"""When a dataset is not where a launch looks for it, say which run had it there, and how to go on."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from data_tools.errors import OpmixError
from data_tools.stores.locations import store_at
from data_tools.stores.store import NoDatasetError
from framework.saving.run_folder import RunFolder
from launchers.config.composition import values_of
from launchers.config.recipe import read_config


@contextmanager
def explaining_moved_data(overrides: Sequence[str]) -> Iterator[None]:
    """If the block misses a dataset that a started run trained on, raise an error that says how to resume that run."""
    try:
        yield
    except NoDatasetError as error:
        named = values_of(overrides).get("run_dir")
        folders = [Path(named).expanduser()] if named else Path("runs").glob("*")
        runs = [run for run in map(RunFolder, folders) if run.checkpoints() and run.config.is_file()]
        for run in sorted(runs, key=lambda run: run.config.stat().st_mtime, reverse=True):
            if key := _key_of(error.location, run):
                raise OpmixError(
                    f"The run {run.root} trained on {error.location}, which is no longer there, or can no longer be "
                    f"read. If it has moved, give its new place in {key}=, and add run_dir={shlex.quote(str(run.root))}"
                    " to go on with that run."
                ) from None
        raise


def _key_of(location: str, run: RunFolder) -> str | None:
    with suppress(OpmixError):
        config = read_config(run)
        for key, places in (("dataset", [config["dataset"]]), ("data.extra", config["data"]["extra"])):
            if location in (str(store_at(place)) for place in places if place):
                return key
    return None
