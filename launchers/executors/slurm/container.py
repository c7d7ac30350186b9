"""Start a job's Python in a container, with Apptainer or with Pyxis."""

import glob
import itertools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from data_tools.addresses import is_address
from data_tools.errors import OpmixError
from launchers.config.recipe import Recipe
from launchers.config.site import Site


class SrunCommand(NamedTuple):
    """How srun starts Python."""

    srun_options: list[str]
    command: list[str]


def srun_command(recipe: Recipe, site: Site, on_gpus: bool, variables: Mapping[str, str]) -> SrunCommand:
    """How to start Python at this site. An image may set `variables` too, so they are set again within it."""
    if not site.container:
        return SrunCommand([], [site.python or sys.executable])
    python = ["env", *(f"{name}={value}" for name, value in variables.items()), site.python or "python"]
    mounts = ",".join([*(f"{folder}:{folder}" for folder in _folders(recipe)), *map(_as_pair, site.mounts)])
    runtime = site.container_runtime or ("apptainer" if site.container.endswith(".sif") else "pyxis")
    if runtime == "apptainer":
        gpu_flags = ["--nv"] if on_gpus else []
        return SrunCommand([], ["apptainer", "exec", *gpu_flags, "--bind", mounts, site.container, *python])
    options = {"image": site.container, "mounts": mounts, "workdir": Path.cwd()}
    return SrunCommand([f"--container-{name}={value}" for name, value in options.items()], python)


def _as_pair(mount: str) -> str:
    return mount if ":" in mount else f"{mount}:{mount}"


def _folders(recipe: Recipe) -> list[Path]:
    """The working directory and all that the run reads or writes, less those that lie within another."""
    files = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), Path(recipe.files).parts))
    paths = [recipe.run_dir, recipe.data_dir, recipe.checkpoint, recipe.files and str(files), *recipe.given_datasets]
    if recipe.rules.only_imports and not is_address(recipe.dataset):  # it is written beside its final name
        paths.append(str(Path(recipe.dataset).parent))
    folders = {Path.cwd(), *(Path(path) for path in paths if path and not is_address(path))}
    outermost = sorted(folder for folder in folders if not folders & set(folder.parents))
    for folder in outermost:
        if set(",:") & set(str(folder)):
            raise OpmixError(f"{folder} has a comma or a colon, so a container cannot mount it. Choose another folder.")
    return outermost
