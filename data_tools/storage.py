"""Files that appear whole or not at all, and JSON that carries a format version."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from data_tools.errors import OpmixError

UNFINISHED = ".unfinished"


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_free(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise OpmixError(f"{folder} exists and is not empty. Choose another folder, or delete this one first.")


@contextmanager
def atomically(path: Path, keep_suffix: bool = False) -> Iterator[Path]:
    """Yield a free name beside `path`; the file or folder made there becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{UNFINISHED}{path.suffix * keep_suffix}")
    try:
        yield draft
        flush_to_disk(draft)
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return parse_json(path.read_bytes(), str(path))


def parse_json(text: bytes, path: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise OpmixError(f"{path} is damaged: it is not valid JSON ({error}).") from None


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    return require_version(read_json(path), str(path), newest)


def require_version(content: Any, path: str, newest: int) -> dict[str, Any]:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise OpmixError(f"{path} has no format_version, so opmix did not write it.")
    if version > newest:
        raise OpmixError(f"{path} has format version {version}, and this opmix reads up to {newest}. Upgrade opmix.")
    return content


def as_json(content: Any) -> Any:
    """`content` as it would be read back from a file, for comparing with what was."""
    return json.loads(json.dumps(content))
