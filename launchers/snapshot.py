"""Jobs run from a copy of opmix made at launch, so that editing the checkout does not change those that wait."""

import os
import shutil
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]
_PACKAGES = ("launchers", "recipes", "framework", "data_tools")


def take_snapshot(folder: Path) -> None:
    for package in _PACKAGES:
        shutil.copytree(_ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))


def snapshot_environment(folder: Path) -> dict[str, str]:
    """Without PYTHONSAFEPATH, a `framework` folder in the working directory would come first."""
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join([str(folder), *inherited])}
