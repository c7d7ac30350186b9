"""Resolve opmix for each platform; and install it outside the checkout, with no compiler on the PATH, and use it."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.data import ROOT
from tests.support.launching import finish, start

pytestmark = pytest.mark.install
# What leans most on the libraries' details.
AT_THE_BOUNDS = [
    "tests/data_tools/importers",
    "tests/framework/training/test_skips.py",
    "tests/framework/saving",
]
LOWEST_BOUNDS = [
    "--resolution=lowest-direct",
    "--requirements=clone/pyproject.toml",
    *(f"--extra={file_format}" for file_format in ("grib", "parquet", "tiff", "vtk")),
]
PLATFORMS = ["x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin"]
PYTHONS = {"3.11": 11, "3.12": 11, "3.13": 11, "3.14": 11, "3.15": 15}  # and the oldest torch 2.x for each
PLAIN_PYTHON = ["antlr4-python3-runtime", "deepspeed", "tfrecord"]  # which have no wheels, and need no compiler


def resolved(platform, python, *requirements, extras=()):
    """The version of each package in an install that needs no compiler, but for h5py's on the newest Python."""
    command = [find_uv_bin(), "pip", "compile", "--quiet", "pyproject.toml", "-", "--only-binary=:all:"]
    command += [f"--python-platform={platform}", f"--python-version={python}"]
    command += [*(f"--no-binary={name}" for name in PLAIN_PYTHON), *(f"--extra={extra}" for extra in extras)]
    command += ["--no-binary=h5py"] if python == "3.15" else []
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "15.0"}
    options = {"input": "\n".join(requirements), "cwd": ROOT, "env": environment, "capture_output": True, "text": True}
    # Asking the index about every package is slow, and what uv has kept mostly does for a given torch.
    if not requirements or (done := subprocess.run([*command, "--offline"], **options)).returncode:
        done = subprocess.run(command, **options)
    assert done.returncode == 0, done.stderr
    return dict(re.findall(r"^([\w.-]+)==(\S+)", done.stdout, re.M))


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("platform", PLATFORMS)
def test_it_resolves_beside_each_torch_up_to_the_newest(platform, python):
    newest = int(resolved(platform, python)["torch"].split(".")[1])
    with pytest.raises(AssertionError, match="only torch<"):  # so nothing of opmix's has held it back
        resolved(platform, python, f"torch>=2.{newest + 1}")
    for minor in range(PYTHONS[python], newest + 1):
        versions = resolved(platform, python, f"torch==2.{minor}.*")
        assert ("cf-units" in versions) == (not platform.startswith("aarch64-manylinux"))


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_developers_install_resolves_with_torch_harmonics_where_it_has_wheels(platform):
    extras = re.search(r"'\.\[(.*)\]'", (ROOT / "scripts/install").read_text())[1].split(",")
    assert ("torch-harmonics" in resolved(platform, "3.12", extras=extras)) == platform.startswith("x86_64")


@pytest.fixture
def home(tmp_path):
    (tmp_path / "tools").mkdir()
    for tool in ("git", "uname", "sh", "bash", "basename", "sed"):
        (tmp_path / "tools" / tool).symlink_to(shutil.which(tool))
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    yield tmp_path
    shutil.rmtree(tmp_path / "env", ignore_errors=True)


def run(home, *command, cwd=None):
    bare = {"PATH": str(home / "tools"), "PYTHONPATH": "", "XDG_CACHE_HOME": str(home / "cache")}
    cache = subprocess.check_output([find_uv_bin(), "cache", "dir"], text=True).strip()
    return finish(start(list(map(os.fspath, command)), cwd or home, fresh=True, env=bare | {"UV_CACHE_DIR": cache}))


@pytest.mark.parametrize("source", ["wheel", "git", "lowest bounds"])
def test_the_main_job_runs_from_an_install(home, source):
    uv = find_uv_bin()
    python = home / "env/bin/python"
    opmix = home / "env/bin/opmix"
    run(home, uv, "venv", "--python", sys.executable, "env")
    if source == "wheel":
        run(home, uv, "build", "--wheel", "--python", python, "--out-dir", "dist", "clone")
    what = {
        "wheel": list(home.glob("dist/*.whl")),
        "git": [f"opmix @ git+{(home / 'clone').as_uri()}"],
        "lowest bounds": [*LOWEST_BOUNDS, "./clone", "pytest>=8"],
    }
    run(home, uv, "pip", "install", "--python", python, *what[source])
    if source == "lowest bounds":
        assert " passed" in run(home, python, "-m", "pytest", "-q", *AT_THE_BOUNDS, cwd=home / "clone")
    shutil.rmtree(home / "clone")

    assert "none that works" in run(home, opmix, "doctor")
    assert "Report:" in run(home, opmix, "launch", "recipe=imooe_multi_pde", "size=smoke", "run_dir=run")
    assert len(json.loads((home / "run/metrics.json").read_text())["families"]) == 6
    assert "diffusion_reaction" in run(home, opmix, "export", "opmix-small", "--out", "small")
