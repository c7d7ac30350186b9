"""The files to import, also within folders and bundles, and the container that each one's first bytes say it is."""

import bz2
import functools
import gzip
import html
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from data_tools.errors import OpmixError
from data_tools.importers.containers import saved_arrays, zarr_stores
from data_tools.importers.containers.archive import Archive
from data_tools.importers.text import decoded
from data_tools.libraries import missing_reader
from data_tools.memory import size_text
from data_tools.stores.store import MANIFEST

_HEAD_BYTES = 2**16
_HDF5 = b"\x89HDF\r\n\x1a\n"
_INDEX = re.compile(rb'<VTKFile[^>]*type="(Collection|P[A-Z]\w+|vtkMultiBlockDataSet)"|<Xdmf')
_PIECE = re.compile(r'(?:file|Source)="([^"]+)"|>\s*([^<>:]+\.(?:h5|hdf5?))\s*:')
_COMPRESSED = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY&SY": bz2, rb"\xfd7zXZ": lzma}
_COPIED_AT_ONCE = 2**24  # bytes
_MOST_NESTED = 2
_ZARR_METADATA = (".zarray", ".zattrs", ".zgroup", ".zmetadata")
_MOST_MEMBERS = 10**6
_MOST_EXPANSION = 5000  # bytes for each of the bundle's; zip and gzip reach about 1,000 on a file of zeros
_SMALL = 2**30  # bytes, which any bundle may expand to


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while `path` is read into an OpmixError that names it.

    Each library raises different errors for a damaged file, and few of them are documented.
    """
    try:
        yield
    except (OpmixError, PermissionError):
        raise
    except Exception as error:
        if remedy := missing_reader(error):
            raise OpmixError(f"{path} cannot be read. {remedy}") from None
        cause = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        raise OpmixError(f"{path} cannot be read ({cause}). Is it cut short, or damaged?") from None


class File:
    """A file to import, or a folder that is read as one. Formats recognise it by its `head`, the first 64 KiB."""

    def __init__(self, path: Path, is_named: bool = True, bundles: tuple[object, ...] = ()) -> None:
        self.path = path
        self.is_named = is_named  # by the user, and not just found in a folder
        self.bundles = bundles  # the temporary folders that it was unpacked into, which last as long as it does
        self.head = b""
        if path.is_file():
            with path.open("rb") as file:
                self.head = file.read(_HEAD_BYTES)

    @functools.cached_property
    def head_text(self) -> str:
        """The head as text; empty for a file of arrays."""
        # Only after ASCII is the head surely not cut within a character.
        end = next(end for end in range(len(self.head), -1, -2) if self.head[end - 2 : end].isascii())
        return "" if self.archive.kind else decoded(self.head[:end])

    def text(self) -> str:
        """The whole file as text."""
        return decoded(self.path.read_bytes(), self.path)

    @functools.cached_property
    def archive(self) -> Archive:
        """The named arrays in the file. Of no kind, and empty, if this is no file of named arrays."""
        is_zip = self.head.startswith(b"PK\x03\x04")
        if zarr_stores.is_zarr(self.path):
            return zarr_stores.open_zarr(self.path)
        if self.head.startswith(b"\x93NUMPY"):
            return saved_arrays.open_npy(self.path)
        if is_zip and b".npy" in self.head[:300]:
            return saved_arrays.open_npz(self.path)
        if self.head.startswith(b"\x80\x02\x8a\x0a") or (is_zip and b"data.pkl" in self.head[:300]):
            return saved_arrays.open_torch(self.path)
        is_hdf5 = any(self.head.startswith(_HDF5, start) for start in (0, 512, 1024, 2048, 4096))
        if is_hdf5 or self.head[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            from data_tools.importers.containers import hdf5  # slow to import

            return hdf5.open_hdf5(self.path, self.head) if is_hdf5 else hdf5.open_netcdf(self.path)
        if self.head.startswith(b"MATLAB") or self.head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
            return saved_arrays.open_matlab(self.path)
        return Archive("", {})


def require_extra(path: Path, module: str, extra: str) -> None:
    """Refuse a file whose reader is not installed, with the command that installs it."""
    if find_spec(module) is None:
        raise OpmixError(
            f"{path} needs a reader that is not installed. In opmix's folder, run: pip install '.[{extra}]'"
        )


def natural_order(path: Path | str) -> list[str | int]:
    """A sort key under which step_2 comes before step_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]


def files_in(paths: Sequence[Path]) -> list[File]:
    """The files that `paths` name. A folder or a bundle stands for all the files in it and below it."""
    if len({path.absolute() for path in paths}) < len(paths):
        raise OpmixError("A file is named twice, which is likely a slip for another. Name each once.")
    for path in paths:
        if not path.exists():
            raise OpmixError(f"There is no file {path}.")
    files = list({file.path.absolute(): file for path in paths for file in _files_at(File(path))}.values())
    pieces = {piece for file in files for piece in _pieces_of(file)}
    return [file for file in files if file.path.resolve() not in pieces]


def files_below(paths: Sequence[Path]) -> list[Path]:
    """The files that are among `paths`, may be read below them, or are the pieces of one that is among them."""
    return [file for path in paths for file in (_below(path) if path.is_dir() else _with_pieces(path))]


def _below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    for child in _children(folder, above):
        if child.is_dir():
            yield from _below(child, (*above, folder.resolve()))
        elif child.is_file():
            yield child


def _with_pieces(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if path.is_file() and path not in above:
        yield path
        for piece in sorted(set(_pieces_of(File(path)))):
            yield from _with_pieces(piece, (*above, path))


def _children(folder: Path, above: tuple[Path, ...]) -> list[Path]:
    """What a folder holds that may be data; nothing if a link has led back to one of the folders `above` it."""
    if folder.resolve() in above:
        return []
    return [child for child in sorted(folder.iterdir(), key=natural_order) if not _is_passed_over(child)]


def _is_passed_over(path: Path) -> bool:
    """Whether a path is hidden, or is a dataset or a run of opmix, as when `--out` lies among the files."""
    if path.name.startswith((".", "__MACOSX")):
        return path.name not in _ZARR_METADATA
    is_dataset = (path / MANIFEST).is_file() and any(path.glob("*-[0-9]*.tar"))
    return is_dataset or (path / ".opmix").is_dir()


def is_openfoam_case(path: Path) -> bool:
    """Whether a folder has OpenFOAM's mesh, or its folders of fields for each time."""
    if any((path / part / "constant/polyMesh").is_dir() for part in (".", "processor0")):
        return True
    first_fields = (field for field in (path / "0").glob("*") if field.is_file())
    return any(b"FoamFile" in File(field).head[:2048] for field in first_fields if not field.suffix)


def _files_at(file: File, above: tuple[Path, ...] = ()) -> Iterator[File]:
    """The file itself, or all the files in it if it is a folder or a bundle."""
    path = file.path
    if path.is_dir() and not (zarr_stores.is_zarr(path) or is_openfoam_case(path)):
        for child in _children(path, above):
            if child.name not in _ZARR_METADATA:
                yield from _files_at(File(child, is_named=False, bundles=file.bundles), (*above, path.resolve()))
        return
    with reading(path):
        if not _is_bundle(file.head) or file.archive.kind:  # .npz and .pt are zip files too
            yield file
        elif len(file.bundles) >= _MOST_NESTED:
            raise OpmixError(f"{path} lies within {_MOST_NESTED} archives, which is the limit. Unpack them yourself.")
        else:
            folder, keeper = _unpacked(path)
            yield from _files_at(File(folder, is_named=False, bundles=(*file.bundles, keeper)))


def _pieces_of(file: File) -> list[Path]:
    """The files that this one refers to, and is read in place of."""
    if _INDEX.search(file.head[:4096]):
        found = _PIECE.findall(decoded(file.path.read_bytes()))
        pieces = [(file.path.parent / html.unescape(vtk or xdmf)).resolve() for vtk, xdmf in found]
        return [piece for piece in pieces if piece != file.path.resolve()]
    if is_vtk_series(file):
        return [(file.path.parent / name).resolve() for name in re.findall(r'"name"\s*:\s*"([^"]+)"', file.text())]
    if file.path.suffix == ".h5":  # Dedalus keeps each process's part in a folder of the file's name
        return [piece.resolve() for piece in file.path.with_suffix("").glob(f"{file.path.stem}_p[0-9]*.h5")]
    first, *others = exodus_pieces(file.path)
    return [piece.resolve() for piece in others if first == file.path and file.head.startswith((b"CDF", _HDF5))]


def is_vtk_series(file: File) -> bool:
    """Whether a file is ParaView's list of VTK's files and their times, such as flow.vtu.series."""
    return bool(re.search(r"\.p?vt\w+\.series$", file.path.name)) and b"file-series-version" in file.head


def exodus_pieces(path: Path) -> list[Path]:
    """All the pieces of a parallel run, if a file is named as one, as out.e.4.0 is; and else the file alone."""
    found = re.fullmatch(
        r"(.+\.(?:e|exo|ex2|exoII|g|gen|par)(?:-s\.?\d+)?\.(\d{1,6})\.)(\d+)", path.name, re.IGNORECASE
    )
    if not found or int(found[3]) >= int(found[2]):
        return [path]
    return [path.with_name(f"{found[1]}{number:0{len(found[3])}}") for number in range(int(found[2]))]


def _is_bundle(head: bytes) -> bool:
    """Whether a file, which starts with `head`, holds other files."""
    is_compressed = any(re.match(mark, head) for mark in _COMPRESSED)
    return is_compressed or head[257:262] == b"ustar" or head.startswith(b"PK\x03\x04")


def _unpacked(path: Path) -> tuple[Path, tempfile.TemporaryDirectory[str]]:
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
        library = next(library for mark, library in _COMPRESSED.items() if re.match(mark, File(path).head))
        with library.open(path) as source, (folder / path.stem).open("wb") as copy:
            while block := source.read(_COPIED_AT_ONCE):
                _require_space(path, folder, 1, copy.tell() + len(block), len(block))
                copy.write(block)
    return folder, keeper


def _require_space(path: Path, folder: Path, members: int, size: int, unwritten: int) -> None:
    """Refuse a bundle that is past the limits, or whose `unwritten` bytes do not fit on the disk of `folder`."""
    if members > _MOST_MEMBERS or size > max(_MOST_EXPANSION * path.stat().st_size, _SMALL):
        limit = f"{_MOST_MEMBERS:,} files, or {_MOST_EXPANSION:,} times its size"
        raise OpmixError(f"{path} unpacks to more than the limit of {limit}. Unpack it yourself, if you trust it.")
    if unwritten > (free := shutil.disk_usage(folder).free):
        found = f"{path} unpacks to {size_text(size)} or more, and {folder.parent.parent} has {size_text(free)} free."
        raise OpmixError(f"{found} Set TMPDIR to a larger disk.")
