"""Install into a clean environment outside the checkout, with no compiler on the PATH, and use it there."""

import json
import os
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
