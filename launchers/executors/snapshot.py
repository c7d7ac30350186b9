"""Jobs run from a copy of opmix made at launch, so that editing the checkout does not change those that wait."""

import contextlib
import os
import shutil
import struct
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path

from data_tools.files import atomically

_ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("opmix", "launchers", "recipes", "framework", "data_tools")


def take_snapshot(folder: Path) -> None:
    """Copy opmix's packages into `folder`, with their bytecode, so that no job has to compile them again."""
    # Not copytree, which goes on after a full disk, and then reports every file.
    files = [path.relative_to(_ROOT) for name in _PACKAGES for path in (_ROOT / name).rglob("*") if path.is_file()]
    files = [file for file in files if "__pycache__" not in file.parts]
    with atomically(folder) as draft:
        for file in files:
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(_ROOT / file, draft / file)
    for file in files:
        if file.suffix == ".py":
            _copy_bytecode(_ROOT / file, folder / file)


def _copy_bytecode(source: Path, copy: Path) -> None:
    """Give the copy of a module the bytecode of its source, if Python has cached any and it is up to date."""
    cached, target = (Path(cache_from_source(path)) for path in (source, copy))
    with contextlib.suppress(OSError):  # without bytecode a job only starts more slowly
        bytecode = cached.read_bytes()
        header = _bytecode_header(source)
        if bytecode.startswith(header) and source.read_bytes() == copy.read_bytes():
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_suffix(".draft")  # Python cannot import a module with half of its bytecode
            draft.write_bytes(_bytecode_header(copy) + bytecode.removeprefix(header))
            draft.replace(target)


def _bytecode_header(source: Path) -> bytes:
    """How the bytecode of this source must begin for Python to use it (PEP 552)."""
    status = source.stat()
    return MAGIC_NUMBER + struct.pack("<III", 0, int(status.st_mtime) % 2**32, status.st_size)


def snapshot_environment(folder: Path) -> dict[str, str]:
    """The variables that make Python import opmix from a snapshot, and not from the working directory."""
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join([str(folder), *inherited])}
