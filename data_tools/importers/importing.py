"""Write what some files hold as a dataset, or add it to one. The work can be shared out, and goes on after a kill."""

import argparse
import dataclasses
import functools
import itertools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from data_tools.errors import OpmixError, differences, require_choice
from data_tools.files import as_json, remove
from data_tools.format.building import PROGRESS, Build, PlannedShard, Receipt, require_addable, require_no_dataset
from data_tools.format.dataset import Dataset
from data_tools.format.manifest import SPLITS, Manifest
from data_tools.format.samples import Chunk, Sample, chunks_of, samples_of
from data_tools.format.shards import group_into_shards, shard_name
from data_tools.format.storage import PLAIN, Storage
from data_tools.importers.assembly.imported import Imported, describe_axes, planned
from data_tools.importers.assembly.splitting import Segment, with_environments_of
from data_tools.importers.assembly.values import Findings
from data_tools.importers.file import File
from data_tools.importers.finding import digest_of, files_below
from data_tools.importers.options import ImportOptions
from data_tools.importers.processes import in_processes
from data_tools.stores.folder import Folder
from data_tools.stores.locations import Location, store_at
from data_tools.stores.retrying import RequestError
from data_tools.symmetries import symmetries_of
from data_tools.trajectory import Description

OPTIONS = (*(option.name for option in dataclasses.fields(ImportOptions)), "family", "precision", "compress", "append")
_REPEATABLE = ("param", "ood", "symmetry")
_FEWEST_TO_SPLIT = 3  # trajectories


@dataclass(frozen=True)
class ImportRequest:
    """What to import, how, and where to."""

    sources: Sequence[Path] | File
    location: Location
    options: ImportOptions = field(default_factory=ImportOptions)
    family: str | None = None
    storage: Storage = PLAIN
    append: bool = False
    record: Mapping[str, Any] = field(default_factory=dict)  # goes into the manifest's source

    @classmethod
    def of(
        cls,
        sources: Sequence[Path] | File,
        location: Location,
        options: Mapping[str, Any],
        setting: str = "option",
        record: Mapping[str, Any] | None = None,
    ) -> "ImportRequest":
        """A request with the options of `opmix import`, as its command line gives them. Errors call them `setting`."""
        for name in options:
            require_choice(setting, name, OPTIONS)
        given = {name: value for name, value in options.items() if value is not None}
        given |= {name: [given[name]] for name in _REPEATABLE if isinstance(given.get(name), str)}
        try:
            reading = ImportOptions.of(argparse.Namespace(**given))
        except (AttributeError, TypeError):
            raise OpmixError(f"{setting}={dict(options)} must hold the values that `opmix import` takes.") from None
        storage = Storage(**{name: given[name] for name in ("precision", "compress") if name in given})
        return cls(sources, location, reading, given.get("family"), storage, bool(given.get("append")), record or {})


class _Piece(NamedTuple):
    """One sample to be written."""

    trajectory: int
    segment: Segment
    chunk: Chunk


class Import(Build):
    """The work of one import. A new folder is written under a hidden name, and appears when it is whole."""

    def __init__(self, request: ImportRequest) -> None:
        store = store_at(request.location)
        work = store
        if isinstance(store, Folder) and not request.append:
            folder = store.path.resolve()
            work = Folder(folder.with_name(f".{folder.name}.importing"))
        super().__init__(store, work)
        self.request = request

    @functools.cached_property
    def _content(self) -> str:
        """A digest of what the files hold, wherever they lie."""
        sources = self.request.sources
        return uuid.uuid4().hex if isinstance(sources, File) else digest_of(files_below(sources))

    @functools.cached_property
    def tag(self) -> str:
        """A digest of the files, the options and the dataset that is added to."""
        request = self.request
        files = [] if isinstance(request.sources, File) else files_below(request.sources)
        settings = (request.options, self._start.description.family, request.storage, self._start.fingerprint())
        return digest_of((), [self._content, repr(settings), [file.stat().st_mtime_ns for file in files]])

    @functools.cached_property
    def _before(self) -> Manifest | None:
        """The manifest of the dataset that is added to, if there is one."""
        return Manifest.read(self.store) if self.request.append else None

    @functools.cached_property
    def _imported(self) -> Imported:
        options = self.request.options
        stored = self._before.description if self._before else None
        imported = Imported(self.request.sources, options, self.request.family, stored)
        if self._before and not options.split and len(imported.items) < _FEWEST_TO_SPLIT:
            imported.options = replace(imported.options, split={"train": 1.0})  # or they would be cut in time
        return imported

    @functools.cached_property
    def _planned(self) -> tuple[Description, dict[str, list[Segment]]]:
        """The dataset's description, and the segments of the files that go into each split."""
        description, splits = planned(self._imported)
        symmetries_of(description)  # refuses any that is malformed
        if not self._before:
            return description, splits
        require_addable(description, self._before.description, str(self.store))
        splits = {name: with_environments_of(self._environments(name), some) for name, some in splits.items()}
        return self._before.description, splits

    def _environments(self, split: str) -> dict[int, Mapping[str, float]]:
        """The parameters of the stored environments that `split` shares its numbers with. Only "ood" has its own."""
        assert self._before is not None
        known: dict[int, Mapping[str, float]] = {}
        for name in self._before.splits:
            if (name == "ood") != (split == "ood"):
                continue
            dataset = Dataset(self.store, self._before, name)
            members = {entry.environment: index for index, entry in enumerate(dataset.entries)}
            known |= {environment: dataset.read(index, 0, 1).params for environment, index in members.items()}
        return known

    @property
    def description(self) -> Description:  # type: ignore[override]
        """The description that the dataset will have, from a look at the files."""
        return self._planned[0]

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits that the files give."""
        return tuple(self._planned[1])

    @property
    def _start(self) -> Manifest:
        """The manifest before any shard of this import is added."""
        return self._before or Manifest(self.description, {}, (), {}, self.request.storage)

    @functools.cached_property
    def _pieces(self) -> dict[PlannedShard, list[_Piece]]:
        """The samples that each shard will hold."""
        start = self._start
        shards = {}
        for split in SPLITS:
            first_shard, first_trajectory = start.next_numbers(split)
            pieces = (
                _Piece(number, segment, chunk)
                for number, segment in enumerate(self._planned[1].get(split, ()), first_trajectory)
                for chunk in chunks_of(len(segment.frames), start.description, start.storage)
            )
            groups = group_into_shards(pieces, lambda piece: piece.chunk.size(start.description))
            for number, group in enumerate(groups, first_shard):
                content = list(group)
                trajectories = range(content[0].trajectory, content[-1].trajectory + 1)
                shards[PlannedShard(shard_name(split, number), split, trajectories)] = content
        return shards

    def plan(self) -> list[PlannedShard]:
        """The shards, which follow from the sizes of the trajectories alone."""
        return list(self._pieces)

    def is_complete(self) -> bool:
        """Whether the dataset holds these files. One that was made of others is refused, unless it is added to."""
        if not (self.request.append or self.store.has_manifest):
            try:
                require_no_dataset(self.store)
                return False
            except OpmixError:
                if not self.store.has_manifest:  # or another task has just finished
                    raise
        source = Manifest.read(self.store).source
        if self.request.append:
            return self._content in (part.get("content") for part in (source, *source.get("added", ())))
        asked = as_json(self.request.record.get("request", {"content": self._content}))
        recorded = source.get("request", source)
        if changes := differences({key: recorded.get(key, {}) for key in asked}, asked):
            found = f"{self.store} was imported from other files or with other options ({'; '.join(changes[:5])})."
            raise OpmixError(f"{found} Choose another folder, or delete that one.")
        return True

    def samples(self, shard: PlannedShard, device: str) -> Iterator[Sample]:
        """Read and check the frames of one shard."""
        self._imported.findings = Findings()
        by_trajectory = itertools.groupby(self._pieces[shard], lambda piece: (piece.trajectory, piece.segment))
        for (number, segment), pieces in by_trajectory:
            chunks = [piece.chunk for piece in pieces]
            trajectory = self._imported.trajectory(segment, reported=chunks[0].read.start + chunks[0].repeated)
            yield from samples_of(trajectory, self.description, shard.split, number, True, self._start.storage, chunks)

    def remarks(self) -> Any:
        """What was odd in the shard's values."""
        return self._imported.findings.to_json()

    def publish(self, receipts: Sequence[Receipt]) -> None:
        """Write the manifest, with the notes of all the shards, and give a new folder its name."""
        imported = self._imported
        findings = Findings()
        for receipt in receipts:
            findings.extend(receipt.remarks)
        notes = list(dict.fromkeys([*imported.notes, *self._notes(), *findings.notes()]))
        source = {"format": imported.format, "files": imported.files, "axes": describe_axes(imported.recordings[0])}
        source |= {"notes": notes, "content": self._content, **self.request.record}
        if self._before:
            source = self._before.source | {"added": [*self._before.source.get("added", ()), source]}
        written = [(receipt.shard, receipt.statistics) for receipt in receipts]
        manifest = replace(self._start, source=source).extended(written)
        manifest.write(self.work)
        if isinstance(self.work, Folder) and isinstance(self.store, Folder) and self.work is not self.store:
            for name in set(self.work.names()) - {shard.file for shard in manifest.shards}:
                if name.endswith(".tar"):  # of an earlier try with other options
                    self.work.remove(name)
            self.work.path.replace(self.store.path.resolve())

    def _notes(self) -> list[str]:
        if self.description.steady and not (self.description.static or self.description.parameters):
            return [
                "Single frames with no input cannot be trained on, though `opmix predict` can start from them. Add the "
                "files of other times (--join time), or name a steady problem's inputs (--inputs)."
            ]
        return []

    def tidy(self) -> None:
        """Remove what only the work needed, with the hidden folder, which a late task may have made again."""
        super().tidy()
        if isinstance(self.work, Folder) and self.work is not self.store:
            Folder(self.work.path.parent).remove(self.work.path.name)

    @property
    def has_progress(self) -> bool:
        """Whether any shard is finished."""
        return any(self.work.size_of(shard.file) for shard in self.plan())

    def discard(self) -> None:
        """Remove what this import has written, if it is not complete."""
        if self.is_complete():
            return
        if isinstance(self.work, Folder) and self.work is not self.store:
            remove(self.work.path)
            return
        for name in (PROGRESS, *(shard.file for shard in self.plan())):
            self.work.remove(name)
        self.tidy()


def import_files(request: ImportRequest, workers: int = 1) -> None:
    """Do a whole import on this machine. Shards that an earlier try has finished are kept."""
    work = Import(request)
    with work.store.sole_writer():
        if not request.append:
            require_no_dataset(work.store)
        elif work.is_complete():
            work.tidy()
            raise OpmixError(f"{work.store} holds these files already, so they are not added again.")
        shards = work.plan()
        try:
            done = in_processes(work.make, shards, workers)
            list(tqdm(done, total=len(shards), unit="shard", leave=False, delay=2, disable=None))
            work.finish()
        except BaseException as error:
            is_fault_of_the_files = isinstance(error, OpmixError) and not isinstance(error, RequestError)
            if is_fault_of_the_files or not work.has_progress:
                work.discard()
            raise
