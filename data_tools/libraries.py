"""What to tell a user whose Python lacks a library, or has a broken one."""

from importlib import metadata
from importlib.util import find_spec

# The libraries of the file readers, by their modules. Training on generated or imported datasets needs none.
READERS = (
    *("bs4", "cf_units", "cftime", "h5py", "meshio"),
    *("netCDF4", "pandas", "tfrecord", "xarray", "zarr"),
)


def missing_readers() -> list[str]:
    """The packages of the file readers that are not installed."""
    return [_package(module) for module in READERS if find_spec(module) is None]


def missing_reader(error: BaseException) -> str | None:
    """If the error is the want of a file reader's library, a sentence that says how to install it."""
    if not isinstance(error, ModuleNotFoundError) or (module := str(error.name).partition(".")[0]) not in READERS:
        return None
    return f"This needs {_package(module)}, which is not installed. Run: pip install {_package(module)}"


def pinned(package: str) -> str:
    """A requirement for the installed version of a package, in any build: "torch==2.11.0" for 2.11.0+cpu."""
    return f"{package}=={metadata.version(package).partition('+')[0]}"


def reinstall_command(package: str) -> str:
    """The command that installs a package anew, and changes no version, since others may be built for this one."""
    try:
        return f"pip uninstall -y {package} && pip install {pinned(package)}"
    except metadata.PackageNotFoundError:
        return "pip install ."


def _package(module: str) -> str:
    return "beautifulsoup4" if module == "bs4" else module.replace("_", "-")
