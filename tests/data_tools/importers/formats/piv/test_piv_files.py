"""The vector files of programs for PIV."""

import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.data import public_file
from tests.support.importing import WHOLE, boundaries

X, Y = np.meshgrid(np.arange(5) / 2, np.arange(4) / 2 - 1, indexing="ij")
FRAMES = (8, 9, 10, 11)
TECPLOT = 'TITLE="C:\\a b\\run.vec" VARIABLES={} DATASETAUXDATA MicrosecondsPerDeltaT="2000.0" ZONE I=5, J=4, F=POINT'
INSIGHT = TECPLOT.format('"X mm", "Y mm", "U m/s", "V m/s", "CHC",')
DAVIS = '#DaVis 8.1.6 {}D-vector 32 5 4 "position" "mm" "position" "mm" "velocity" "m/s"'
DANTEC = (
    ">>*HEADER*<<\nGridSize:{Width=5, Height=4}\n>>*DATA*<<\nx,y,x (mm)[mm],y (mm)[mm],U pix[pix],U[m/s],V[m/s],Status"
)
PIVLAB = (
    "PIVlab, ASCII chart output\nFRAME: 1, filenames: A & B\nx [mm],y [mm],u [m/s],v [m/s],Vector type [-],curl [1/s]"
)
# The file's name, its header, and its row for a valid and for an invalid vector.
PROGRAMS = {
    "DaVis": ("B{:05d}.txt", DAVIS.format(2), "{x}\t{y}\t{u}\t{v}", "{x}\t{y}\t0\t-0"),
    "DaVis, stereo": ("B{:05d}.txt", DAVIS.format(3), "{x}\t{y}\t{u}\t{v}\t{w}", "{x}\t{y}\t0\t-0\t0"),
    "DaVis 10": (
        "B{:04d}.csv",
        "x [mm];y [mm];Velocity u [m/s];Velocity v [m/s];Velocity |V| [m/s]",
        "{x};{y};{u};{v};1",
        "{x};{y};0;0;0",
    ),
    "DaVis, only valid": ("B{}.csv", "x [mm];y [mm];Velocity u [m/s];Velocity v [m/s]", "{x};{y};{u};{v}", ""),
    "DaVis as Tecplot": (
        "B{:04d}.dat",
        'TITLE = "B1"\nVARIABLES = "x [mm]", "y [mm]", "Vx [m/s]", "Vy [m/s]", "isValid"\nZONE T="Frame 0", I=5, J=4',
        "{x} {y} {u} {v} 1",
        "{x} {y} 7 7 0",
    ),
    "Insight": ("Run{:06d}.T000.D000.P000.H001.L.vec", INSIGHT, "{x}, {y}, {u}, {v}, 1", "{x}, {y}, 7, 7, -1"),
    "OpenPIV": ("exp1_{}_cam2.txt", "# x\ty\tu\tv\tflags\tmask", "{x}\t{y}\t{u}\t{v}\t0\t0", "{x}\t{y}\t7\t7\t1\t0"),
    "PIVlab": ("PIVlab_{:04d}.txt", PIVLAB, "{x},{y},{u},{v},1,3", "{x},{y},NaN,NaN,0,NaN"),
    "Dantec": ("Export.4u1.{:06d}.csv", DANTEC, "1,1,{x},{y},9,{u},{v},0", "1,1,{x},{y},9,7,7,1"),
}


def velocity(frame):
    return np.stack([frame + X * X - Y, 1 + frame * Y + X / 4, X + Y + frame])


def is_invalid(frame):
    return np.arange(20).reshape(5, 4) % 7 == frame % 7


def write_frames(folder, name, header, valid, invalid, order):
    folder.mkdir()
    for frame in FRAMES:
        points = zip(X.flat, Y.flat, *velocity(frame).reshape(3, -1), is_invalid(frame).flat, strict=True)
        rows = [(invalid if bad else valid).format(x=x, y=y, u=u, v=v, w=w) for x, y, u, v, w, bad in points]
        text = "\n".join(rows[at] for at in order)
        text = text.replace(".", ",") if header.startswith("#DaVis") or ";" in header else text
        (folder / name.format(frame)).write_text(f"{header}\n{text}\n", newline="\r\n")
    return folder


def expected(components):
    return np.stack([np.where(is_invalid(frame), np.nan, velocity(frame)[:components]) for frame in FRAMES])


@pytest.mark.parametrize(("seed", "program"), list(enumerate(PROGRAMS)))
def test_a_folder_of_frames_is_a_grid_with_its_invalid_vectors_masked(imported, tmp_path, seed, program):
    folder = write_frames(tmp_path / "in", *PROGRAMS[program], np.random.default_rng(seed).permutation(20))
    dataset = imported(folder, *WHOLE)
    description = dataset.description
    assert len(dataset) == 1 and description.dt == 1 and boundaries(dataset) == ["open", "open"]
    assert_array_equal(dataset[0].fields, expected(2 + ("stereo" in program)))
    assert_allclose(description.domain.points(), [X, Y])
    assert program == "OpenPIV" or (description.units[description.fields[0]], description.units["x"]) == ("m/s", "mm")


def test_openpiv_with_no_header(imported, tmp_path):
    rows = "{x} {y} {u} {v} 2.5 0", "{x} {y} 7 7 1.1 1"
    folder = write_frames(tmp_path / "in", "a_{}.txt", "", *rows, np.arange(20).reshape(5, 4).T.flatten())
    assert_array_equal(imported(folder, *WHOLE)[0].fields, expected(2))


def test_a_mark_that_is_asked_for_masks_nothing(imported, tmp_path):
    folder = write_frames(tmp_path / "in", *PROGRAMS["Insight"], range(20))
    assert np.isfinite(imported(folder, *WHOLE, "--fields", "U,V,CHC")[0].fields).all()


@pytest.mark.parametrize("program", ["DaVis", "Insight"])
def test_a_file_that_lacks_vectors_is_refused(imported, tmp_path, program):
    assert "promises" in imported.refusal(write_frames(tmp_path / "in", *PROGRAMS[program], range(16)))


@pytest.mark.slow
def test_the_jet(imported):
    dataset = imported(path := public_file("piv/jet.zip"), *WHOLE)
    with zipfile.ZipFile(path) as archive:
        frames = np.stack([np.loadtxt(archive.open(name), skiprows=1) for name in sorted(archive.namelist())])
    assert_array_equal(dataset[0].fields, frames[..., 2:].reshape(63, 114, 60, 2).transpose(0, 3, 1, 2).astype("f4"))


def test_zones_in_blocks_are_frames_at_their_times(imported, tmp_path):
    text = 'VARIABLES = "x", "y", "u", "v", "isValid"\n'
    for frame in FRAMES:
        columns = [X, Y, *velocity(frame)[:2], 1 - is_invalid(frame)]
        text += f"ZONE I=4, J=5, F=BLOCK, SOLUTIONTIME={frame / 4}\n{' '.join(map(str, np.ravel(columns)))}\n"
    (tmp_path / "a.dat").write_text(text)
    dataset = imported(tmp_path / "a.dat", *WHOLE)
    assert_array_equal(dataset[0].fields, expected(2))
    assert dataset.description.dt == 0.25


def test_files_that_all_have_the_time_zero_go_by_their_numbers(imported, tmp_path):
    name, header, *rows = PROGRAMS["DaVis as Tecplot"]
    folder = write_frames(tmp_path / "in", name, f"{header}\nSTRANDID=1, SOLUTIONTIME=0", *rows, range(20))
    assert_array_equal(imported(folder, *WHOLE)[0].fields, expected(2))


def test_each_position_of_insights_traverse_is_a_run(imported, tmp_path):
    name, *texts = PROGRAMS["Insight"]
    folder = write_frames(tmp_path / "in", name, *texts, range(20))
    for path in list(folder.iterdir()):
        path.with_name(path.name.replace("P000", "P001")).write_text(path.read_text().replace(", -1\n", ", 1\n"))
    assert [len(trajectory.fields) for trajectory in imported(folder, *WHOLE)] == [4, 4]
