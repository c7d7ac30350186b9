"""Waves that travel down a channel past a disc, which lies elsewhere in each trajectory."""

import numpy as np
import xarray

from opmix import Axis, Grid

CHANNEL = Grid((Axis("x", 16, 4.0, "inflow:outflow"), Axis("y", 12, 1.5, "wall")))
SIDES = "x=inflow:outflow,y=wall"
FORMS = ("nan", "zeros", "junk", "fluid", "fraction", "plain", "sdf")


def channel(centres=(1.2, None, 2.0), frames=6):
    """The true fields, and the signed distance to each disc as `sdf`. A centre of None gives no disc."""
    x, y = (xarray.DataArray(axis.points(), {axis.name: axis.points()}) for axis in CHANNEL.axes)
    time = xarray.DataArray(np.arange(frames) / 4, {"time": np.arange(frames) / 4})
    phase = 2 * x - time + xarray.DataArray(np.arange(len(centres)), dims="sample")
    sdf = np.hypot(x - xarray.DataArray([centre or 50 for centre in centres], dims="sample"), y - 0.7) - 0.4
    data = xarray.Dataset({"u": 2 + np.sin(phase) * y, "v": np.cos(phase + 3 * y), "sdf": sdf})
    return data.transpose("sample", "time", "x", "y").astype(np.float32)


def stored_as(form, truth):
    """The data as one of the programs that mark a solid would write them."""
    fields, is_solid = truth[["u", "v"]], truth.sdf < 0
    junk = fields.where(~is_solid, (1e30 * fields).where(fields.time > 0, np.inf))
    return {
        "nan": fields.where(~is_solid),
        "zeros": fields.where(~is_solid, 0).assign(solid=is_solid.astype("i1")),
        "junk": junk.assign(obstacle_mask=(255 * is_solid).astype("u1").broadcast_like(truth.u)),
        "fluid": junk.assign(is_fluid=(~is_solid).astype("i1")),
        "fraction": fields.assign(solid_fraction=(0.5 - 4 * truth.sdf).clip(0, 1)),
        "plain": fields.where(~is_solid, 0).assign(mask=(~is_solid).astype("i1")),
        "sdf": junk.assign(sdf=truth.sdf),
    }[form]


def frames_of(data):
    """(sample, time, field, x, y)."""
    return np.stack([data.u.values, data.v.values], 2)
