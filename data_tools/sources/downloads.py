"""The dataset that a launch imports from the user's files: published data that they downloaded, or their own."""

import functools
import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_tools.errors import OpmixError
from data_tools.format.building import PlannedShard
from data_tools.outputs import Writer
from data_tools.stores.locations import Location, store_at
from data_tools.trajectory import Description

if TYPE_CHECKING:
    from data_tools.importers.importing import Import


@dataclass(frozen=True)
class DownloadSettings:
    """Which files a recipe imports, and how: `data.download` in a recipe."""

    family: str = ""
    origin: str = ""  # where to get the files
    options: dict[str, Any] = field(default_factory=dict)  # of `opmix import`, with _ for -


class Download:
    """The work of importing files into a dataset at `location`, with the methods of a Generation.

    `files` is a file, a folder or a pattern, and may be "" once they are imported. With `overwrite`, a dataset that
    was made of other files is replaced.
    """

    def __init__(self, settings: DownloadSettings, files: str, location: Location, overwrite: bool = False) -> None:
        self.settings = settings
        self.name = settings.family
        self.store = store_at(location)
        self._location = location
        self._files = files
        self._writer = Writer("opmix launch", overwrite, "overwrite=true")

    def is_complete(self) -> bool:
        """Whether the import is done. A folder that was made from other files or options is refused."""
        return self._import.is_complete()

    def plan(self) -> Sequence[PlannedShard]:
        """The shards to write."""
        return self._with_files.plan()

    @property
    def description(self) -> Description:
        """The description that the dataset will have, from a look at the files."""
        return self._with_files.description

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits that the dataset will have."""
        return self._with_files.splits

    def run(self, device: str = "cpu", task: int = 0, tasks: int = 1) -> Iterator[PlannedShard]:
        """Write task `task`'s share of the missing shards, yielding each."""
        return self._import.run(device, task, tasks)

    @property
    def _with_files(self) -> "Import":
        """The import, for work that must read the files. It is refused if none were given."""
        if not self._files:
            raise OpmixError(f"This recipe needs files=PATH: a file, a folder or a pattern. {self.settings.origin}")
        return self._import

    @functools.cached_property
    def _import(self) -> "Import":
        from data_tools.importers.importing import Import, ImportRequest

        record = {"request": {"options": self.settings.options}}
        options = {"family": self.name, **self.settings.options}
        return Import(
            ImportRequest.of(self._paths(), self._location, options, "data.download.options", record, self._writer)
        )

    def _paths(self) -> list[Path]:
        if not self._files:
            return []
        matches = [self._files] if Path(self._files).exists() else sorted(glob.glob(self._files))  # noqa: PTH207
        if not matches:
            raise OpmixError(f"files={self._files} matches no file. {self.settings.origin}".strip())
        return list(map(Path, matches))
