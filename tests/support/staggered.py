"""One analytic flow, written as several circulation models write theirs."""

import numpy as np
import xarray

NX, NY, NZ = 12, 10, 4
TIMES = np.arange(6.0)
CELLS = {"z": NZ, "y": NY, "x": NX}
PHASES = {"u": 0.0, "v": 1.0, "w": 2.0, "b": 3.0}


def flow(name, t, z, y, x):
    """Positions are in cells. It is periodic in x, and linear in y and z."""
    phase = PHASES[name]
    return 2 + np.sin(2 * np.pi * x / NX - 0.4 * t + phase) * (1 + 0.2 * y) + (0.3 + 0.1 * phase) * z + 0.1 * t


def centres(axis):
    return np.arange(CELLS[axis]) + 0.5


def faces(axis, kind):
    """Which faces a file has: the "lower", the "upper", the "inner" or the "outer" ones."""
    return np.arange(kind in ("upper", "inner"), CELLS[axis] + (kind in ("upper", "outer")), dtype=float)


def sampled(name, **positions):
    return flow(name, *np.meshgrid(TIMES, *(positions.get(axis, centres(axis)) for axis in CELLS), indexing="ij"))


def at_centres(name):
    """The mean of a component's two faces, in closed form."""
    waveless = flow(name, *np.meshgrid(TIMES, centres("z"), [-5.0], [0.0], indexing="ij"))
    return waveless + (sampled(name) - waveless) * (np.cos(np.pi / NX) if name == "u" else 1)


def c_grid(names, dimensions, kinds, time="time", spacing=None):
    """`names` are those of u, v, w and b; `dimensions` has the centres' and the faces' for each axis."""
    variables = {}
    for (own, name), normal in zip(zip("uvwb", names, strict=True), ("x", "y", "z", None), strict=True):
        axes = [dimensions[axis][axis == normal] for axis in CELLS]
        variables[name] = ((time, *axes), sampled(own, **({normal: faces(normal, kinds[normal])} if normal else {})))
    coordinates = {time: TIMES}
    for axis, (centre, face) in dimensions.items() if spacing else ():
        coordinates |= {centre: spacing * centres(axis), face: spacing * faces(axis, kinds[axis])}
    return xarray.Dataset(variables, coordinates)


def roms():
    dimensions = {"x": ("xi_rho", "xi_u"), "y": ("eta_rho", "eta_v"), "z": ("s_rho", "s_w")}
    data = c_grid(["u", "v", "w", "temp"], dimensions, {"x": "inner", "y": "inner", "z": "outer"}, "ocean_time")
    data["u"], data["v"] = data.u.rename(eta_rho="eta_u"), data.v.rename(xi_rho="xi_v")
    return data.assign_coords(s_rho=centres("z") / NZ - 1, s_w=faces("z", "outer") / NZ - 1)


def wrf():
    dimensions = {
        axis: (name, f"{name}_stag")
        for axis, name in zip("xyz", ("west_east", "south_north", "bottom_top"), strict=True)
    }
    data = c_grid("UVWT", dimensions, dict.fromkeys("xyz", "outer"), "Time").drop_vars("Time")
    data["Times"] = ("Time", np.array([f"2005-08-28_{3 * hour:02.0f}:00:00" for hour in TIMES], "S19"))
    data["XTIME"] = ("Time", np.float32(180 * TIMES), {"units": "minutes since simulation start"})
    return data.assign_attrs(DX=3000.0, DY=2000.0, SIMULATION_START_DATE="2005-08-28_00:00:00")


def mitgcm():
    dimensions = {"x": ("X", "Xp1"), "y": ("Y", "Yp1"), "z": ("Z", "Zl")}
    return c_grid(["U", "V", "W", "Temp"], dimensions, {"x": "outer", "y": "outer", "z": "lower"}, "T", 500.0)


def xmitgcm():
    dimensions = {"x": ("i", "i_g"), "y": ("j", "j_g"), "z": ("k", "k_l")}
    data = c_grid(["UVEL", "VVEL", "WVEL", "THETA"], dimensions, dict.fromkeys("xyz", "lower"))
    for axis, pair in dimensions.items():
        for name, shift in zip(pair, ({}, {"c_grid_axis_shift": -0.5}), strict=True):
            data.coords[name] = (name, np.arange(CELLS[axis]), {"axis": axis.upper(), **shift})
    return data


def comodo():
    data = xmitgcm()
    return data.rename({name: f"dimension{number}" for number, name in enumerate(data.dims) if name != "time"})


def sgrid():
    dimensions = {"x": ("MMAXZ", "MMAX"), "y": ("NMAXZ", "NMAX"), "z": ("KMAX", "KMAX1")}
    data = c_grid(["U1", "V1", "W", "R1"], dimensions, {"x": "upper", "y": "lower", "z": "outer"})
    topology = {
        "cf_role": "grid_topology",
        "node_dimensions": "MMAX NMAX",
        "face_dimensions": "MMAXZ: MMAX (padding: low) NMAXZ: NMAX (padding: high)",
        "vertical_dimensions": "KMAX: KMAX1 (padding: none)",
    }
    return data.assign(grid=((), 0, topology))


def oceananigans(names=(("x_caa", "x_faa"), ("y_aca", "y_afa"), ("z_aac", "z_aaf"))):
    return c_grid("uvwb", dict(zip("xyz", names, strict=True)), {"x": "lower", "y": "outer", "z": "outer"}, spacing=0.1)


def old_oceananigans():
    return oceananigans((("xC", "xF"), ("yC", "yF"), ("zC", "zF")))


def mom6():
    dimensions = {"x": ("xh", "xq"), "y": ("yh", "yq"), "z": ("zl", "zi")}
    return c_grid(["uo", "vo", "wo", "thetao"], dimensions, {"x": "upper", "y": "upper", "z": "outer"}, spacing=2.0)


def unnamed():
    """Only its coordinates show that it is staggered."""
    dimensions = {"x": ("x", "x_m"), "y": ("y", "y_m"), "z": ("z", "z_m")}
    return c_grid("uvwb", dimensions, {"x": "lower", "y": "outer", "z": "inner"}, spacing=0.25)


def nemo():
    """A dataset for each of its files."""
    files = {}
    y, x = np.meshgrid(centres("y"), centres("x"), indexing="ij")
    for name, own, grid in (
        ("vozocrtx", "u", "U"),
        ("vomecrty", "v", "V"),
        ("vovecrtz", "w", "W"),
        ("votemper", "b", "T"),
    ):
        shifted = {"U": {"x": faces("x", "upper")}, "V": {"y": faces("y", "upper")}, "W": {"z": faces("z", "lower")}}
        moved = shifted.get(grid, {})
        east, north = x + 0.5 * (grid == "U"), y + 0.5 * (grid == "V")
        depth = f"depth{grid.lower()}"
        coordinates = {"time_counter": TIMES, depth: 10 * moved.get("z", centres("z"))}
        coordinates |= {"nav_lon": (("y", "x"), east + 0.3 * north), "nav_lat": (("y", "x"), 30 + north - 0.3 * east)}
        files[grid] = xarray.Dataset({name: (("time_counter", depth, "y", "x"), sampled(own, **moved))}, coordinates)
    return files


MODELS = (roms, wrf, mitgcm, xmitgcm, comodo, sgrid, oceananigans, old_oceananigans, mom6, unnamed)
