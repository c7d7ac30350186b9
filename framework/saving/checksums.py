"""Lists of a model's files with their sizes and checksums: checksums.json, and the indexes within model.json.

One that was fetched is a stranger's, so it may name only plain files of its own folder.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

from data_tools.errors import OpmixError
from data_tools.files import parse_json, require_version, sha256_of, write_json
from framework.saving.run_folder import CHECKSUMS_FILE, MODEL_FILE

FORMAT_VERSION = 1
MOST_INDEX_BYTES = 2**20  # of checksums.json
MOST_MODEL_FILE_BYTES = 2**28  # of model.json, which holds any meshes
_MOST_FILES = 4096


class Signature(NamedTuple):
    """What tells a file from any other."""

    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Signature":
        """Measure a file."""
        return cls(path.stat().st_size, sha256_of(path))


def write_checksums(folder: Path) -> None:
    """List all the files of a finished folder in its checksums.json."""
    files = {path.name: Signature.of(path)._asdict() for path in sorted(folder.iterdir())}
    write_json(folder / CHECKSUMS_FILE, {"format_version": FORMAT_VERSION, "files": files})


def listed_files(text: bytes, place: str) -> dict[str, Signature]:
    """The files that a checksums.json lists. `place` names it in an error."""
    content = require_version(parse_json(text, place), place, FORMAT_VERSION)
    files = _signatures(content.get("files"), r"\w[\w.-]*", place)
    if MODEL_FILE not in files:
        raise OpmixError(f"{place} is damaged, or is not a model's: it does not list {MODEL_FILE}.")
    return files


def indexed_files(text: bytes, place: str) -> dict[str, Signature]:
    """The files of tensors that a model.json needs: its weights, and any others that it indexes."""
    content = parse_json(text, place)
    if not (isinstance(content, dict) and isinstance(content.get("weights"), dict)):
        raise OpmixError(f"{place} is damaged, or is not opmix's: it has no index of weights.")
    indexes = [entry for entry in content.values() if isinstance(entry, dict) and {"files", "tensors"} <= set(entry)]
    files: dict[str, Signature] = {}
    for index in indexes:
        files |= _signatures(index["files"], r"[\w-]+\.safetensors", place)
    if len(files) > _MOST_FILES:
        raise OpmixError(f"{place} names {len(files):,} files, which is past the limit of {_MOST_FILES:,}.")
    return files


def _signatures(entries: Any, pattern: str, place: str) -> dict[str, Signature]:
    try:
        files = {name: Signature(facts["size"], facts["sha256"]) for name, facts in entries.items()}
    except (KeyError, TypeError, AttributeError):
        raise OpmixError(f"{place} is damaged: its list of files is malformed.") from None
    for name, (size, sha256) in files.items():
        if not re.fullmatch(pattern, name):
            raise OpmixError(f"{place} names the file {name[:80]!r}, which is no file of a model's own folder.")
        if not (type(size) is int and size >= 0 and re.fullmatch("[0-9a-f]{64}", str(sha256))):
            raise OpmixError(f"{place} is damaged: the size or the checksum of {name} is malformed.")
    return files
