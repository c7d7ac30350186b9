"""The one rule for writing: opmix replaces or deletes only what it wrote, and nobody has changed since.

A hidden record says which command wrote an output, and holds the checksums of its files.
"""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from data_tools.errors import OpmixError
from data_tools.files import (
    draft_of,
    flush_to_disk,
    read_versioned,
    remove,
    remove_drafts,
    sha256_of,
    sole_writer_of,
    write_json,
    writing_to,
)

FORMAT_VERSION = 1
_MOST_NAMED = 3  # files in a refusal

Checksums = Mapping[str, str]  # the SHA-256 of each file, by its path within the output; "." for a single file


@dataclass(frozen=True)
class Writer:
    """A command that writes outputs. It does not replace those of another command, nor its own `inputs`."""

    name: str
    overwrite: bool = False  # the user lets it replace anything at an output's path
    option: str = "--overwrite"  # how the user says so
    inputs: Sequence[Path] = ()


@dataclass(frozen=True)
class Output:
    """A file or a folder that `writer` is to write. It appears whole or not at all.

    Of a folder, the writer makes only entries that match `parts`. Others stay, even if the user lets it overwrite.
    `recognise` gives the checksums of an output that has no record, if its content shows that opmix wrote it.
    """

    path: Path
    writer: Writer
    parts: Sequence[str] = ("*",)
    recognise: Callable[[Path], Checksums] = lambda path: {}
    record_at: Path | None = None  # by default beside the output

    @property
    def record(self) -> Path:
        """The hidden file that says who wrote the output, and what it held."""
        return self.record_at or self.path.with_name(f".{self.path.name}.opmix")

    def require_replaceable(self) -> None:
        """Refuse the path if writing there would lose anything. Call it before any work."""
        require_all_replaceable([self])

    def objection(self) -> str | None:
        """Why the output may not be written, if there is a reason."""
        if self.writer.overwrite:
            return None
        place = self.path.resolve()
        if any(given.resolve().is_relative_to(place) for given in self.writer.inputs):
            return f"{self.path} is an input of this command."
        if not (foreign := list(itertools.islice(self.foreign_files(), _MOST_NAMED))):
            return None
        cause = f"{self.writer.name} did not write, or that has changed since"
        if foreign[0] in (self.path, self.record):
            return f"{foreign[0]} is a file that {cause}."
        names = ", ".join(str(file.relative_to(self.path)) for file in foreign)
        return f"{self.path} holds a file that {cause} ({names})."

    def foreign_files(self) -> Iterator[Path]:
        """The files at the path that the writer did not write, or that have changed since."""
        try:
            versions = self._versions()
        except OpmixError:
            yield self.record
            return
        for name, file in _files_of(self.path):
            known = [checksums[name] for checksums in versions if name in checksums]
            with suppress(FileNotFoundError):  # a job may be at work there
                if file.is_symlink() or not file.is_file() or not (known and sha256_of(file) in known):
                    yield file

    def is_part(self, file: Path) -> bool:
        """Whether a file within the folder has a name of the kind that the writer makes."""
        return any(fnmatchcase(file.name, pattern) for pattern in self.parts)

    @contextmanager
    def writing(self, keep_suffix: bool = False) -> Iterator[Path]:
        """Yield a free, hidden name. The file or folder that is made there becomes the output if the block succeeds."""
        with draft_of(self.path, keep_suffix) as draft:
            yield draft
            self.publish(draft)

    @contextmanager
    def writing_alone(self, keep_suffix: bool = False) -> Iterator[Path]:
        """As `writing`, for long work: it refuses a second writer, and removes what a killed one left."""
        with sole_writer_of(self.path):
            remove_drafts(self.path)
            with self.writing(keep_suffix) as draft:
                yield draft

    def write_text(self, text: str) -> None:
        """Write a UTF-8 file."""
        with self.writing() as draft:
            draft.write_text(text, encoding="utf-8")

    def write_json(self, content: Any) -> None:
        """Write a JSON file. NaN and infinity are refused."""
        with self.writing() as draft:
            write_json(draft, content)

    def publish(self, draft: Path, known: Checksums | None = None) -> None:
        """Put a finished draft in the output's place. The `known` checksums of its files are not computed again."""
        self.require_replaceable()  # again, since the work may have taken days
        with writing_to(self.path):
            flush_to_disk(draft)
            new = {name: (known or {}).get(name) or sha256_of(file) for name, file in _files_of(draft)}
            former = [] if self.writer.overwrite or not self.path.exists() else self._versions()
            self._write_record([new, *former])  # first, so that a kill at any point leaves a file that is known
            self.replace_by(draft)
            if former:
                self._write_record([new])

    def replace_by(self, draft: Path) -> None:
        """Move a draft to the path, and ask nothing. Of a folder that is there, the entries that are no parts stay."""
        path = self.path
        entries = list(path.iterdir()) if path.is_dir() and not path.is_symlink() else []
        outdated = list(filter(self.is_part, entries))
        if entries and not draft.is_dir():
            raise OpmixError(f"{path} is a folder, and a file is to be written there. Choose another name.")
        if len(outdated) < len(entries):
            # An index goes first and comes last, so that it never describes files that are not all there.
            for entry in sorted(outdated, key=lambda entry: entry.suffix != ".json"):
                remove(entry)
            for entry in sorted(draft.iterdir(), key=lambda entry: entry.suffix == ".json"):
                entry.replace(path / entry.name)
            draft.rmdir()
            return
        with draft_of(path) as aside:
            try:
                if (draft.is_dir() or path.is_dir()) and os.path.lexists(path):  # only files replace each other at once
                    path.rename(aside)
                draft.replace(path)
            finally:
                if os.path.lexists(aside) and not path.exists():
                    aside.rename(path)
            flush_to_disk(path.parent)

    def remove(self) -> None:
        """Delete the output, unless it holds anything that is not the writer's. That is left as it is."""
        if not any(self.foreign_files()):
            with draft_of(self.path) as outdated, suppress(FileNotFoundError):
                self.path.rename(outdated)  # first, so that a kill cannot leave half of a folder under its name
            self.record.unlink(missing_ok=True)

    def _versions(self) -> list[Checksums]:
        """The contents that the writer may have left at the path."""
        if not self.record.exists():
            return [self.recognise(self.path)]
        record = read_versioned(self.record, FORMAT_VERSION)
        return record.get("versions", []) if record.get("writer") == self.writer.name else []

    def _write_record(self, versions: Sequence[Checksums]) -> None:
        content = {"format_version": FORMAT_VERSION, "writer": self.writer.name, "versions": versions}
        write_json(self.record, content, indent=None)


def require_all_replaceable(outputs: Sequence[Output]) -> None:
    """Refuse a command's outputs if any would lose something. It names all that overwriting would replace."""
    for output in outputs:
        require_folder(output.path.parent)
        require_folder(output.record.parent)
    refused = [(output, objection) for output in outputs if (objection := output.objection())]
    if refused:
        (first, objection), *others = refused
        also = f" Also in the way: {', '.join(str(output.path) for output, _ in others)}." if others else ""
        remedy = f"Choose another place, or give {first.writer.option} to replace {'them' if others else 'it'}."
        raise OpmixError(f"{objection}{also} {remedy}")


def require_folder(path: Path, setting: str = "") -> None:
    """Refuse a path at which there is no folder, and none can be made. The error puts `setting` before it."""
    if not (existing := next(parent for parent in (path, *path.parents) if parent.exists())).is_dir():
        raise OpmixError(f"{setting}{path} cannot be a folder, because {existing} is a file. Choose another place.")


def _files_of(path: Path) -> Iterator[tuple[str, Path]]:
    """The files and links at or below `path`, by their names within it. An empty file, such as mktemp's, is none."""
    if path.is_dir() and not path.is_symlink():
        files = (file for file in path.rglob("*") if file.is_symlink() or not file.is_dir())
        yield from ((file.relative_to(path).as_posix(), file) for file in files)
    elif path.is_symlink() or (path.exists() and not (path.is_file() and path.stat().st_size == 0)):
        yield ".", path
