"""Jobs run from a copy of opmix made at launch, so that editing the checkout does not change those that wait."""

import os
import shutil
from pathlib import Path

from data_tools.files import atomically

_ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("opmix", "launchers", "recipes", "framework", "data_tools")


def take_snapshot(folder: Path) -> None:
    """Copy opmix's packages into `folder`."""
    # Not copytree, which goes on after a full disk, and then reports every file.
    files = [path.relative_to(_ROOT) for name in _PACKAGES for path in (_ROOT / name).rglob("*") if path.is_file()]
    files = [file for file in files if "__pycache__" not in file.parts]
    with atomically(folder) as draft:
        for file in files:
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(_ROOT / file, draft / file)


def snapshot_environment(folder: Path) -> dict[str, str]:
    """The variables that make Python import opmix from a snapshot, and not from the working directory."""
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join([str(folder), *inherited])}
