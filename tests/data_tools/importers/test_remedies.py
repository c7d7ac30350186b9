"""Each refusal that suggests an option is followed, and the import then works."""

import meshio
import numpy as np
import pytest
import torch
import xarray

from tests.support.importing import WHOLE, noise, npy, npz
from tests.support.labelled import HOURS, plane, saved

ROWS = range(12)


def netcdf(*datasets):
    return lambda folder: [saved(dataset, folder / f"{number}.nc") for number, dataset in enumerate(datasets)]


def arrays(**named):
    return lambda folder: [npy(folder / f"{name}.npy", values) for name, values in named.items()]


def table(*lines):
    return lambda folder: (folder / "a.csv").write_text("\n".join(lines))


def series(times):
    return table("t,u", *(f"{time},{row % 5}" for row, time in enumerate(times)))


def spoiled(value):
    source = plane()
    source.u[5, 1, 1] = value
    return lambda folder: npz(folder / "a.npz", u=source.u, t=source.time, x=source.x, y=source.y)


def meshes(last_scale=1, last_names="uv"):
    def write(folder):
        entries = ""
        for frame, (scale, names) in enumerate([(1, "uv")] * 3 + [(last_scale, last_names)]):
            values = {name: noise(3) + frame for name in names}
            cells = [("triangle", [[0, 1, 2]])]
            meshio.write_points_cells(folder / f"{frame}.vtu", scale * np.eye(3), cells, point_data=values)
            entries += f'<DataSet timestep="{frame}" file="{frame}.vtu"/>'
        (folder / "a.pvd").write_text(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>')

    return write


def with_gaps_at(*lacking):
    times = np.stack([np.delete(np.arange(7.0), frame) for frame in lacking])
    return netcdf(plane(samples=2).drop_vars("time").assign_coords(t=(("sample", "time"), times)))


def pair_for_torch(folder):
    torch.save({"x": torch.randn(6, 5, 4), "y": torch.randn(6, 2, 3, 5, 4)}, folder / "a.pt")


GLOBE = xarray.Dataset(
    {"u": (("time", "lat", "lon"), noise(5, 5, 8))}, {"lat": np.linspace(90, -90, 5), "lon": np.arange(8) * 45}
)
POINTS = table("x,y,u", *(f"{x},{y},{x * y}" for x, y in noise(12, 2)))
LONG = [f"{t},{x},{t * x}" for t in range(4) for x in range(3)]
IN_STEPS = plane(time_attrs={"units": "steps"})
STEADY = plane().isel(time=[0])
U, V = plane(), plane(v="")
LATE_FORCING = netcdf(U, V.isel(time=slice(2, None)))
AXES = "--axes time,x"
# The files, the options that are refused, what the message says, and the options that follow it.
CASES = {
    "axes of an array": (arrays(a=noise(6, 7, 5, 8)), "", "--axes sample,time,x,y", "--axes sample,time,x,y"),
    "a vector": (arrays(a=noise(9)), "", "--axes time", "--axes time"),
    "unknown axis": (netcdf(plane().rename(y="band")), "", "--axes time,x,band", "--axes time,x,field"),
    "four of space": (arrays(a=noise(3, 2, 2, 2, 2)), "--axes t,w,x,y,z", "See --axes", "--axes t,c,x,y,z"),
    "pair": (pair_for_torch, "", "--fields y --inputs x --axes", "--fields y --axes sample,field,time,x,y"),
    "fields apart": (arrays(u=noise(6, 5), v=-noise(6, 5)), AXES, "--join fields", f"{AXES} --join fields"),
    "samples apart": (arrays(u=noise(6, 5), v=-noise(6, 5)), AXES, "--join samples", f"{AXES} --join samples"),
    "times apart": (arrays(u=noise(6, 5), v=-noise(6, 5)), AXES, "--join time", f"{AXES} --join time"),
    "unpaired": (netcdf(plane(u="", v=""), plane(u="")), "", "with --fields", "--fields u"),
    "other parameter": (netcdf(U.assign(nu=1), V.assign(nu=2)), "", "--param nu=none", "--param nu=none"),
    "other member": (netcdf(U.assign_coords(member=1), V.assign_coords(member=2)), "", "with --fields", "--fields v"),
    "fewer samples": (netcdf(plane(samples=3), plane(samples=2, v="")), "", "with --fields", "--fields v"),
    "no times to match": (netcdf(U, V.drop_vars("time").isel(time=slice(4))), "", "with --fields", "--fields u"),
    "a field repeats a time": (
        netcdf(U, plane(frames=7, v="").assign_coords(time=("time", [0, 0.5, 0.5, 1, 1.5, 2, 2.5], HOURS))),
        "",
        "--drop-repeats",
        "--drop-repeats",
    ),
    "short forcing masked": (LATE_FORCING, "--inputs v", "--allow-missing", "--inputs v --allow-missing"),
    "short forcing cut": (LATE_FORCING, "--inputs v", "--frames 2:6", "--inputs v --frames 2:6"),
    "short forcing dropped": (LATE_FORCING, "--inputs v", "or none", "--inputs none --fields u"),
    "times go back": (series([0, 1, 2, 3, 2, 3, 4, 5]), "", "--drop-repeats", "--drop-repeats"),
    "two axes of time": (
        netcdf(plane(samples=3).rename(sample="year")),
        "",
        "--axes sample,time,x,y",
        "--axes sample,time,x,y",
    ),
    "values of a parameter": (netcdf(U, -U), "--param nu=1,2,3", "one for each of the 2 file(s)", "--param nu=1,2"),
    "one frame": (netcdf(plane(), STEADY), "", "--join time", "--join time"),
    "time's units": (netcdf(plane(), IN_STEPS), "", "--join samples with --dt", "--join samples --dt 1"),
    "all inputs": (netcdf(plane(u="", v="")), "--inputs u,v", "with --fields", "--inputs u --fields v"),
    "static": (
        netcdf(plane().assign(h=STEADY.u[0].drop_vars("time"))),
        "--fields u,h",
        "--inputs",
        "--fields u --inputs h",
    ),
    "parameter given": (
        netcdf(plane(samples=2).assign(nu=("sample", [1, 2])), plane(samples=2)),
        "",
        "--param nu=A,B",
        "--param nu=1,2",
    ),
    "parameter dropped": (
        netcdf(plane(samples=2).assign(nu=("sample", [1, 2])), plane(samples=2)),
        "",
        "--param nu=none",
        "--param nu=none",
    ),
    "no parameter": (netcdf(plane(), plane()), "--ood nu>1", "see --param", "--ood nu>1 --param nu=1,2"),
    "infinite": (spoiled(np.inf), "", "with --frames", "--frames :5"),
    "infinite as a mark": (spoiled(np.inf), "", "--fill-value", "--fill-value=inf"),
    "NaN": (spoiled(np.nan), "", "with --frames", "--frames :5"),
    "NaN masked": (spoiled(np.nan), "", "--allow-missing", "--allow-missing"),
    "repeat": (series([0, 1, 2, 2, 3, 4, 5]), "", "--drop-repeats", "--drop-repeats"),
    "one time": (series([3] * 7), "--drop-repeats", "--dt", "--dt 1"),
    "repeat retimed": (series([0, 1, 2, 2, 3, 4, 5]), "", "--dt", "--dt 1"),
    "gap": (series([0, 1, 2, 4, 5, 6, 7]), "", "--allow-missing", "--allow-missing"),
    "uneven": (series([0, 1, 2, 3, 4, 4.4, 5.9]), "", "--frames START:STOP", "--frames 0:5"),
    "uneven retimed": (series([0, 1, 2, 3, 4, 4.4, 5.9]), "", "--dt", "--dt 1"),
    "different gaps": (with_gaps_at(4, 5), "--allow-missing", "with --frames", "--frames :4"),
    "comma": (table("t;u", *(f"{row};1,{row}00"[: 7 + (row > 9)] for row in ROWS)), "", "--decimal ,", "--decimal ,"),
    "day or month": (table("date,u", *(f"01/{row + 1:02d}/2020,{row}" for row in ROWS)), "", "--dt", "--dt 1"),
    "points as a series": (POINTS, "", "--axes time", "--axes time"),
    "points": (POINTS, "", "--axes point", "--axes point"),
    "matrix": (table(*(f"{row} {row % 3} 1.5" for row in noise(9))), "--axes t,x,y", "time,x", AXES),
    "repeated row": (table("t,x,u", *LONG, LONG[3]), "", "--drop-repeats", "--drop-repeats"),
    "mesh moves": (meshes(last_scale=2), "", "with --frames", "--frames :3"),
    "field ends": (meshes(last_names="u"), "", "with --fields", "--fields u"),
    "thinned mesh": (meshes(), "--stride 2", "Leave them out", ""),
    "periodic sphere": (netcdf(GLOBE), "--periodic lon", "--geometry", "--periodic lon --geometry plane"),
    "too short": (netcdf(plane(frames=5)), "--split train=0.8,val=0.1,id=0.1", "--split train=1", "--split train=1"),
}


@pytest.mark.parametrize(("write", "refused", "suggestion", "followed"), CASES.values(), ids=CASES)
def test_a_remedy_works(imported, tmp_path, write, refused, suggestion, followed):
    (folder := tmp_path / "in").mkdir()
    write(folder)
    assert suggestion in imported.refusal(folder, *WHOLE, *refused.split())
    assert np.isfinite(imported(folder, *WHOLE, *followed.split())[0].fields).any()
