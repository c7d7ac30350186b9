"""`python launchers/slurm.py recipe=…`: the same as `opmix launch recipe=…`, from a checkout."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
_LIBRARIES = ("deepspeed", "hydra", "submitit", "torch", "webdataset")


def _move_to_own_environment() -> None:
    """For a Python without opmix's libraries: install them in the checkout's .venv, and start again there."""
    environment = HERE.parent / ".venv"
    install = HERE.parent / "scripts" / "install"
    if Path(sys.prefix).resolve() == environment.resolve() or not install.exists():
        return
    if status := subprocess.call(["bash", install], env={"PYTHON": sys.executable, **os.environ}):
        sys.exit(status)
    python = str(environment / "bin" / "python")
    os.execv(python, [python, *sys.argv])


if __name__ == "__main__":
    # Python has put this folder on the path, where its files would shadow other modules; the packages are one up.
    sys.path = [str(HERE.parent), *(entry for entry in sys.path if Path(entry).resolve() != HERE)]
    if not all(map(find_spec, _LIBRARIES)):
        _move_to_own_environment()
    from launchers.cli import main

    sys.exit(main(["launch", *sys.argv[1:]]))
