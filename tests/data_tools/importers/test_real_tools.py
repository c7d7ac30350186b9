"""What the field's own tools write imports with no options, and equals what they read back themselves.

The tools' packages clash with each other, so each has an environment of its own: see scripts/install-solvers.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from opmix import Grid
from tests.support.data import ROOT
from tests.support.importing import WHOLE

pytestmark = pytest.mark.slow

ENVIRONMENTS = Path(os.environ.get("OPMIX_SOLVERS", ROOT / ".solvers"))
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",  # shared memory, and no network
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "WM_PROJECT_DIR": os.environ.get("WM_PROJECT_DIR", "/usr/share/openfoam"),
}
RUNS = [
    ("dedalus", "gather", 1),
    ("dedalus", "gather", 2),
    ("dedalus", "virtual", 2),
    *(("dolfinx", kind, processes) for kind in ("xdmf", "vtk") for processes in (1, 2)),
    ("py_pde", "scalar", 1),
    ("py_pde", "collection", 1),
    ("vtk", "pvti", 1),
    ("vtk", "pvtu", 1),
    ("openfoam", "serial", 1),
    ("openfoam", "parallel", 1),
]


def python_of(tool, processes):
    if tool == "openfoam" and not shutil.which("icoFoam"):
        pytest.skip("OpenFOAM is not installed")
    if tool in ("vtk", "openfoam"):
        return [sys.executable]
    programs = ENVIRONMENTS / tool / "bin"
    if not programs.is_dir():
        pytest.skip(f"{tool} is not installed: run scripts/install-solvers")
    return [*[programs / "mpiexec", "-n", str(processes)] * (processes > 1), programs / "python"]


@pytest.mark.parametrize(("tool", "kind", "processes"), RUNS)
def test_a_tools_output_imports_as_the_tool_reads_it(imported, tmp_path, tool, kind, processes):
    (tmp_path / "output").mkdir()
    command = [*python_of(tool, processes), ROOT / f"tests/support/tools/{tool}_run.py", kind]
    path = os.pathsep.join([str(Path(command[0]).parent), os.environ["PATH"]])
    subprocess.run(command, cwd=tmp_path, env={**os.environ, **SETTINGS, "PATH": path}, check=True, timeout=600)
    expected = np.load(tmp_path / "expected.npz")
    dataset = imported(tmp_path / "output", *WHOLE)
    (trajectory,) = dataset
    domain = dataset.description.domain
    places = np.stack([axis.ravel() for axis in domain.points()], 1) if isinstance(domain, Grid) else domain.positions
    wanted = expected["places"].reshape(-1, places.shape[1])
    ours, theirs = (np.lexsort(points.round(5).T) for points in (places, wanted))
    assert_allclose(places[ours], wanted[theirs], atol=1e-6)
    assert_allclose(trajectory.times, expected["times"], atol=1e-9)
    found, truth = (fields.reshape(*fields.shape[:2], -1) for fields in (trajectory.fields, expected["fields"]))
    assert_allclose(found[..., ours], truth[..., theirs], rtol=1e-6, atol=1e-9)
