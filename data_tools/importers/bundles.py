"""Unpack a .zip, a .tar or a .gz file into a temporary folder."""

import gzip
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from data_tools.errors import OpmixError

_MOST_MEMBERS = 10**6
_MOST_EXPANSION = 5000  # bytes for each of the bundle's; zip and gzip reach about 1,000 on a file of zeros
_SMALL = 2**30  # bytes, which any bundle may expand to


def is_bundle(path: Path, head: bytes) -> bool:
    """Whether a file, which starts with `head`, holds other files."""
    is_compressed = head.startswith((b"BZh", b"\xfd7zXZ"))
    is_tar = head[257:262] == b"ustar" or (is_compressed and tarfile.is_tarfile(path))
    return is_tar or head.startswith((b"PK\x03\x04", b"\x1f\x8b"))


def unpacked(path: Path) -> tuple[Path, tempfile.TemporaryDirectory[str]]:
    """Unpack a bundle into a folder of its name. Returns that, and the temporary directory that deletes it."""
    keeper = tempfile.TemporaryDirectory(prefix="opmix-")
    folder = Path(keeper.name, path.name)
    folder.mkdir()
    if tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            size = 0
            for count, member in enumerate(tar):
                size += member.size
                _require_space(path, folder, count, size, member.size)
                tar.extract(member, folder, filter="data")  # which refuses paths and links that lead outside
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            _require_space(path, folder, len(archive.infolist()), size, size)
            archive.extractall(folder)
    else:
        with gzip.open(path) as source, (folder / path.stem).open("wb") as copy:
            shutil.copyfileobj(source, copy)
    return folder, keeper


def _require_space(path: Path, folder: Path, members: int, size: int, unwritten: int) -> None:
    """Refuse a bundle that is past the limits, or whose `unwritten` bytes do not fit on the disk of `folder`."""
    if members > _MOST_MEMBERS or size > max(_MOST_EXPANSION * path.stat().st_size, _SMALL):
        limit = f"{_MOST_MEMBERS:,} files, or {_MOST_EXPANSION:,} times its size"
        raise OpmixError(f"{path} unpacks to more than the limit of {limit}. Unpack it yourself, if you trust it.")
    if unwritten > (free := shutil.disk_usage(folder).free):
        found = (
            f"{path} unpacks to {size / 1e9:,.1f} GB or more, and {folder.parent.parent} has {free / 1e9:,.1f} free."
        )
        raise OpmixError(f"{found} Set TMPDIR to a larger disk.")
