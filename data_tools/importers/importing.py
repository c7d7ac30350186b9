"""Write what some files hold as a dataset, or add it to one. The work can be shared out, and goes on after a kill."""

import dataclasses
import functools
import itertools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from data_tools.errors import OpmixError, differences, require_choice
from data_tools.files import as_json
from data_tools.format.building import Build, PlannedShard, Receipt
from data_tools.format.destination import Destination
from data_tools.format.manifest import SPLITS, Manifest
from data_tools.format.samples import Chunk, Sample, chunks_of, samples_of
from data_tools.format.shards import group_into_shards, shard_name
from data_tools.format.storage import PLAIN, Storage
from data_tools.importers.assembly.imported import Imported, describe_axes
from data_tools.importers.assembly.masks import NO_SOLID
from data_tools.importers.assembly.values import ValueReport
from data_tools.importers.file import File
from data_tools.importers.options import ImportOptions
from data_tools.importers.processes import in_processes
from data_tools.importers.splits.appending import Addition, read_like, rules_among
from data_tools.importers.splits.origin import checksum_of, digest_of, is_made_of, require_unchanged, stamps_of
from data_tools.importers.splits.planning import planned
from data_tools.importers.splits.runs import ImportedRun
from data_tools.importers.splits.splitting import Splits
from data_tools.outputs import Writer
from data_tools.stores.locations import Location, store_at
from data_tools.stores.store import MANIFEST, RequestError
from data_tools.symmetries import symmetries_of
from data_tools.trajectory import Description

OPTIONS = (*(option.name for option in dataclasses.fields(ImportOptions)), "family", "precision", "compress", "append")
_COMMAND = Writer("opmix import")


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
    rules: Mapping[str, Any] = field(default_factory=dict)  # `options` as they were given
    writer: Writer = _COMMAND

    @classmethod
    def of(
        cls,
        sources: Sequence[Path] | File,
        location: Location,
        options: Mapping[str, Any],
        setting: str = "option",
        record: Mapping[str, Any] | None = None,
        writer: Writer = _COMMAND,
    ) -> "ImportRequest":
        """A request with the options of `opmix import`, as its command line gives them. Errors call them `setting`."""
        for name in options:
            require_choice(setting, name, OPTIONS)
        given = {name: value for name, value in options.items() if value is not None}
        try:
            reading = ImportOptions.parsed(given)
        except (AttributeError, TypeError):
            raise OpmixError(f"{setting}={dict(options)} must hold the values that `opmix import` takes.") from None
        storage = Storage(**{name: given[name] for name in ("precision", "compress") if name in given})
        append = bool(given.get("append"))
        rules = rules_among(given)
        return cls(sources, location, reading, given.get("family"), storage, append, record or {}, rules, writer)


class _Piece(NamedTuple):
    """One sample to be written."""

    trajectory: int
    run: ImportedRun
    chunk: Chunk


class _Plan(NamedTuple):
    """What the files hold, and what becomes of it."""

    imported: Imported
    description: Description  # that the dataset will have
    splits: Splits
    stated: Sequence[str] = ()  # the splits that the files' names chose


class Import(Build):
    """The work of one import. A new folder is written under a hidden name, and appears when it is whole."""

    def __init__(self, request: ImportRequest) -> None:
        super().__init__(Destination(store_at(request.location), request.writer, request.append))
        self.request = request

    @property
    def _paths(self) -> Sequence[Path]:
        return () if isinstance(self.request.sources, File) else self.request.sources

    @functools.cached_property
    def checksum(self) -> str:
        """A digest of all that the files hold, wherever they lie."""
        return uuid.uuid4().hex if isinstance(self.request.sources, File) else checksum_of(self._paths)

    @functools.cached_property
    def _stamps(self) -> dict[Path, tuple[int, int, int]]:
        """The state of the files before they were read."""
        return stamps_of(self._paths)

    @functools.cached_property
    def tag(self) -> str:
        """A digest of the state of the files, the options and the dataset that is added to."""
        request = self.request
        settings = (request.options, self._start.description.family, request.storage, self._start.fingerprint())
        return digest_of([list(self._stamps.values()) or self.checksum, repr(settings)])

    @functools.cached_property
    def _before(self) -> Manifest | None:
        """The manifest of the dataset that is added to, if there is one."""
        return Manifest.read(self.store) if self.request.append else None

    @functools.cached_property
    def _planned(self) -> _Plan:
        request = self.request
        _ = self._stamps
        if self._before:
            return self._planned_addition(self._before)
        imported = Imported(request.sources, request.options, request.family)
        plan = _Plan(imported, *planned(imported))
        symmetries_of(plan.description)  # refuses any that is malformed
        return plan

    def _planned_addition(self, before: Manifest) -> _Plan:
        request = self.request
        imported, assumed = read_like(request.sources, request.rules, self.store, before)
        addition = Addition(imported, self.store, before, has_own_shares=bool(request.options.split))
        splits = addition.splits()
        if assumed and not addition.known:
            found = f"These files do not hold {assumed[0]}, and are not those for which the first import gave it."
            raise OpmixError(f"{found} Give their own value, as in --param {assumed[0]}=0.1.")
        return _Plan(imported, before.description, splits)

    @property
    def description(self) -> Description:  # type: ignore[override]
        """The description that the dataset will have, from a look at the files."""
        return self._planned.description

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits that the files give."""
        return tuple(self._planned.splits)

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
            numbers = itertools.count(start.next_trajectory(split))
            every = self._planned.splits.get(split, ())
            pieces = (
                _Piece(number, run, chunk)
                for number, run in [(one.after.trajectory if one.after else next(numbers), one) for one in every]
                for chunk in chunks_of(len(run.frames), start.description, start.storage, run.after)
            )
            groups = group_into_shards(pieces, lambda piece: piece.chunk.size(start.description))
            for number, group in enumerate(groups, self.place.first_shard(split)):
                content = list(group)
                trajectories = range(min(one.trajectory for one in content), max(one.trajectory for one in content) + 1)
                shards[PlannedShard(shard_name(split, number), split, trajectories)] = content
        return shards

    def plan(self) -> list[PlannedShard]:
        """The shards, which follow from the sizes of the trajectories alone."""
        return list(self._pieces)

    def is_complete(self) -> bool:
        """Whether the dataset holds these files. One that was made of others is refused, unless it is added to."""
        if self.request.writer.overwrite and not (self.request.append or self.request.record):
            return self.place.is_published  # a command that may overwrite always does; a launch's tasks must look
        if not (self.request.append or self.store.has_manifest):
            try:
                self.place.require_free()
                return False
            except OpmixError:
                if not self.store.has_manifest:  # or another task has just finished
                    raise
        manifest = Manifest.read(self.store)
        if self.request.append:
            parts = (manifest.source, *manifest.source.get("added", ()))
            return any((one.get("checksum"), one.get("rules")) == (self.checksum, self.request.rules) for one in parts)
        asked = as_json(self.request.record.get("request", {}))
        recorded = manifest.source.get("request", {})
        changes = differences({key: recorded.get(key, {}) for key in asked}, asked)
        if asked and self.request.sources and not recorded:
            changes.append("no launch imported it")
        if not changes and (not self.request.sources or self._has_same_files(manifest)):
            return True
        if self.request.writer.overwrite:
            return False
        names = {part for path in self._stamps for part in path.parts}  # a Zarr store or a case is a folder
        changes += [f"{name} is missing" for name in manifest.source.get("files", ()) if names and name not in names]
        found = "; ".join(changes[:5]) or "what the files hold has changed"
        found = f"{self.store} was imported from other files or with other options ({found})."
        raise OpmixError(f"{found} Choose another folder, or give {self.request.writer.option} to replace it.")

    def is_repeat(self) -> bool:
        """Whether the same import has made the dataset that is there, and nothing has changed it since."""
        try:
            manifest = Manifest.read(self.store)
            source = manifest.source
            request = self.request
            if (source.get("rules"), manifest.storage) != (request.rules, request.storage) or "added" in source:
                return False
            for shard in manifest.shards:
                self.store.check(shard, content=not self.store.is_remote)
        except OpmixError:
            return False
        return source.get("checksum") == self.checksum and manifest.description.family == self.description.family

    def _has_same_files(self, manifest: Manifest) -> bool:
        """Whether the files hold what they did when the finished dataset was imported."""
        return manifest.source["checksum"] == self.checksum if "checksum" in manifest.source else self._has_same_frames

    @functools.cached_property
    def _has_same_frames(self) -> bool:
        options = self.request.options
        if not (Manifest.read(self.store).description.has_solid or options.solid or options.fluid):
            options = replace(options, solid=NO_SOLID)
        return is_made_of(Imported(self.request.sources, options, self.request.family), self.store)

    def samples(self, shard: PlannedShard, device: str) -> Iterator[Sample]:
        """Read and check the frames of one shard."""
        imported = self._planned.imported
        imported.report = ValueReport()
        storage = self._start.storage
        by_trajectory = itertools.groupby(self._pieces[shard], lambda piece: (piece.trajectory, piece.run))
        for (number, run), pieces in by_trajectory:
            chunks = [piece.chunk for piece in pieces]
            trajectory = run.trajectory(imported, reported=chunks[0].read.start + chunks[0].repeated)
            yield from samples_of(trajectory, self.description, shard.split, number, True, storage, chunks, run.after)

    def remarks(self) -> Any:
        """What was odd in the shard's values."""
        return self._planned.imported.report.to_json()

    def publish(self, receipts: Sequence[Receipt]) -> None:
        """Write the manifest, with the notes of all the shards, and give a new folder its name."""
        imported = self._planned.imported
        if self.description.steady and not (self.description.static or self.description.parameters):
            imported.notes.note(
                "Single frames with no input cannot be trained on, though `opmix predict` can start from them. Add the "
                "files of other times (--join time), or name a steady problem's inputs (--inputs)."
            )
        report = ValueReport()
        for receipt in receipts:
            report.extend(receipt.remarks)
        notes = list(dict.fromkeys(map(str, [*imported.notes, *report.notes()])))
        source: dict[str, Any] = {"format": imported.format, "files": imported.files}
        source |= {"axes": describe_axes(imported.recordings[0])}
        source |= {"notes": notes, "checksum": self.checksum, "rules": self.request.rules}
        source |= {"stated": self._planned.stated, "ignores_names": imported.ignores_names}
        source |= {"levels": imported.levels} if imported.levels else {}
        source |= {"own_step": imported.own_step, **self.request.record}
        require_unchanged(imported, self._stamps)
        if self._before:
            source = self._before.source | {"added": [*self._before.source.get("added", ()), source]}
        written = [(receipt.shard, receipt.statistics) for receipt in receipts]
        self.place.publish(replace(self._start, source=source).extended(written))


def import_files(request: ImportRequest, workers: int = 1) -> None:
    """Do a whole import on this machine. Shards that an earlier try has finished are kept."""
    work = Import(request)
    with work.store.sole_writer(), work.store.batching():
        if not request.append:
            if MANIFEST in work.store.names() and not request.writer.overwrite and work.is_repeat():
                return
            work.place.require_free()
        elif work.is_complete() or not work.plan():
            work.place.tidy()
            raise OpmixError(f"{work.store} holds these files already: none of their frames is new.")
        shards = work.plan()
        work.begin()
        try:
            done = in_processes(work.make, shards, workers)
            next(done)  # the workers are forked by now, so a thread is safe
            with ThreadPool(1) as thread:
                hashing = thread.apply_async(lambda: work.checksum)
                list(tqdm(done, total=len(shards), initial=1, unit="shard", leave=False, delay=2, disable=None))
                hashing.get()
            work.finish()
        except BaseException as error:
            is_fault_of_the_files = isinstance(error, OpmixError) and not isinstance(error, RequestError)
            if is_fault_of_the_files or not any(work.place.work.size_of(shard.file) for shard in shards):
                work.place.discard([shard.file for shard in shards])
            raise
