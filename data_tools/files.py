"""Files that appear whole or not at all, and JSON that carries a format version.

These write without asking what is there, so they are for drafts and opmix's private folders. Elsewhere, use `outputs`.
"""

import errno
import hashlib
import json
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from data_tools.errors import OpmixError

UNFINISHED = ".unfinished"
_ABANDONED_AFTER = 7 * 24 * 3600  # seconds, for the draft of a process on another machine
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NewerFormatError(OpmixError):
    """A file was written by a newer opmix. It is not damaged, and must be left as it is."""


class DiskFullError(OSError):
    """A write failed because the disk, a quota or the limit on a file's size was reached."""

    def __str__(self) -> str:
        remedy = "Make room, and give the same command again: what was saved before is whole."
        return f"{self.filename} could not be written: {self.strerror}. {remedy}"


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a full disk within the block into a DiskFullError that names `path`.

    The system's own error names no file, or only a draft.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL:
            raise
        raise DiskFullError(error.errno, os.strerror(error.errno), str(path)) from None


def flush_to_disk(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def cache_folder() -> Path:
    """Where opmix keeps what it can compute again. It need not exist."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opmix")


def sha256_of(path: Path) -> str:
    """The SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def draft_of(path: Path, keep_suffix: bool = False) -> Iterator[Path]:
    """Yield a free, hidden name beside `path`. Whatever is left there when the block ends is removed."""
    tag = f"{uuid.uuid4().hex[:8]}-{_this_host()}-{os.getpid()}"
    draft = path.with_name(f".{path.name}.{tag}{UNFINISHED}{path.suffix if keep_suffix else ''}")
    try:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
    finally:
        remove(draft)


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a free name beside `path`; the file or folder made there becomes `path` if the block succeeds."""
    with draft_of(path) as draft:
        yield draft
        flush_to_disk(draft)
        draft.replace(path)


@contextmanager
def sole_writer_of(path: Path) -> Iterator[None]:
    """Hold a lock on `path` for the block, and refuse if another process holds it."""
    lock = FileLock(path.with_name(f".{path.name}.writing"))
    try:
        with writing_to(path):
            lock.acquire(blocking=False)
    except Timeout:
        raise OpmixError(f"Another process is writing {path}. Wait for it, or choose another name.") from None
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def remove_drafts(path: Path) -> None:
    """Delete the drafts that killed writers of `path` left beside it. Those of writers that may still run are kept."""
    pattern = rf"\.{re.escape(path.name)}\.[0-9a-f]{{8}}(?:-(\w+)-(\d+))?{re.escape(UNFINISHED)}"
    for sibling in path.parent.iterdir():
        if found := re.match(pattern, sibling.name):
            host, process = found.groups()
            with suppress(FileNotFoundError):
                is_old = time.time() - sibling.stat().st_mtime > _ABANDONED_AFTER
                if is_old or host is None or (host == _this_host() and not psutil.pid_exists(int(process))):
                    remove(sibling)


def _this_host() -> str:
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:6]


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    """Write a JSON file atomically. NaN and infinity are refused."""
    write_text(path, json.dumps(content, indent=indent, allow_nan=False, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    """Read a JSON file, and refuse one that is damaged."""
    return parse_json(path.read_bytes(), str(path))


def parse_json(text: bytes, path: str) -> Any:
    """Parse the bytes of a JSON file. `path` names it in the error."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise OpmixError(f"{path} is damaged: it is not valid JSON ({error}).") from None


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON file that opmix wrote, and refuse a format version past `newest`."""
    return require_version(read_json(path), str(path), newest)


def require_version(content: Any, path: str, newest: int) -> dict[str, Any]:
    """Return parsed JSON, if it has a format version that is not past `newest`."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise OpmixError(f"{path} has no format_version, so opmix did not write it.")
    if version > newest:
        found = f"{path} has format version {version}"
        raise NewerFormatError(f"{found}, and this opmix reads up to {newest}. Upgrade opmix.")
    return content


def as_json(content: Any) -> Any:
    """`content` after a round trip through JSON, so that it can be compared with what a file holds."""
    return json.loads(json.dumps(content))
