"""Read a design's geometry, in a file that the importer reads or in an array, and put it on the model's points."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError, suggestion
from data_tools.geometry.domain import Domain, Grid, same_geometry
from data_tools.geometry.mesh import Mesh
from data_tools.geometry.resampling import resampled
from data_tools.geometry.solids import SOLID_DISTANCE, solid_distance, without_distance
from data_tools.importers.assembly.imported import Imported
from data_tools.importers.assembly.masks import FROM_NAN, NO_SOLID, Mask, meaning_by_name
from data_tools.importers.file import File, files_in
from data_tools.importers.from_python import file_in_memory
from data_tools.importers.options import ImportOptions
from data_tools.importers.readers import read_files
from data_tools.importers.recording import Recording
from data_tools.notices import Notice, Notices
from data_tools.trajectory import Description
from framework.inference.arrays import as_tensor
from framework.inference.describing import describe_imported
from framework.inference.designs.design import Geometry, Surrogate
from framework.inference.labelled import is_labelled
from framework.inference.matching import Matching
from framework.models.view import unscaled_spec

_MASK = "the mask"  # its name among the arrays that are read
_SAME_EXTENT = 1.5  # cells
_SAME_SHAPE = 1.15  # the most by which an array with no coordinates may be stretched more along one axis


def geometry_of(surrogate: Surrogate, solid: Any, static: Any, mesh: Mesh | None) -> Geometry:
    """The geometry in the arguments of `Forecaster.settle`."""
    family = surrogate.description
    if mesh is not None and not (family.has_own_meshes and same_geometry(mesh, family.domain)):
        raise OpmixError(f"domain= is for a design's own mesh, and {family.family} lies on a {family.domain}.")
    if solid is not None and not family.has_solid:
        raise OpmixError(f"{family.family} was trained with no solid. Leave solid= out.")
    found: dict[str, np.ndarray] = {}
    notices: list[Notice] = []
    for name, value in (("static", static), ("solid", solid)):
        if value is None:
            continue
        if isinstance(value, str | os.PathLike):
            part = read_geometry(Path(value).expanduser(), ImportOptions(), surrogate)
        elif is_labelled(value):
            dataset = value if hasattr(value, "data_vars") else value.to_dataset(name=value.name or name)
            part = read_geometry(file_in_memory(dataset), ImportOptions(), surrogate)
        else:
            part = _of_array(name, value, family, mesh)
        found |= part.static
        notices += part.notices
        mesh = mesh or part.mesh
    return Geometry(mesh, found, tuple(notices))


def _of_array(argument: str, value: Any, family: Description, mesh: Mesh | None) -> Geometry:
    """An array is in the model's order of axes, and covers its domain at any resolution."""
    values = as_tensor(value, argument).detach().cpu().double().numpy()
    if family.has_own_meshes and not mesh:
        raise OpmixError(f"Each trajectory of {family.family} had its own mesh. Give that of {argument} as domain=.")
    domain = mesh or family.domain
    names = [SOLID_DISTANCE] if argument == "solid" else list(without_distance(family.static))
    space = values.shape[values.ndim - len(domain.shape) :]
    count = values.size // max(int(np.prod(space)), 1)
    names = list(family.static) if argument == "static" and count == len(family.static) else names
    if len(space) != len(domain.shape) or count != len(names) or not values.size:
        raise OpmixError(
            f"{argument} has shape {values.shape}, but one design needs {len(names)} array(s) on a {domain}."
        )
    _require_proportions(argument, space, domain)
    values, own = values.reshape(-1, *space), domain.resized(space)
    if argument == "solid":
        return Geometry(mesh, {SOLID_DISTANCE: solid_distance(_fraction(values[0], own, domain), domain)})
    return Geometry(mesh, dict(zip(names, resampled(values, own, domain).astype(np.float32), strict=True)))


def read_geometry(source: Path | File, options: ImportOptions, surrogate: Surrogate) -> Geometry:
    """The solid, the static inputs and the mesh that one file holds. `options` say what the file does not."""
    family = surrogate.description
    path = source if isinstance(source, Path) else source.path
    if not (family.static or family.has_own_meshes):
        raise OpmixError(f"This model reads no solid or static input, so it has no use for the geometry {path}.")
    if not family.static:
        mesh = _recordings(source, path, replace(options, fields={}), family.domain)[1][0].mesh
        if not (mesh and same_geometry(mesh, family.domain)):
            raise OpmixError(
                f"{path} holds {f'a {mesh}' if mesh else 'no mesh'}, and {family.family} needs a {family.domain}."
            )
        return Geometry(mesh)
    options, recordings = _recordings(source, path, options, family.domain)
    held = list(dict.fromkeys(field.name for recording in recordings for field in recording.fields))
    wanted = _inputs_among(held, family)
    mask = None
    if family.has_solid:
        mask = _mask_among([name for name in held if name not in wanted.values()], options, family, path)
        wanted |= {_MASK: mask.name} if mask else {}
    if not wanted:
        needed = ", ".join("a solid" if name == SOLID_DISTANCE else name for name in family.static)
        remedy = " Name the solid's mask with --solid or --fluid." * family.has_solid
        raise OpmixError(f"{path} holds {', '.join(held) or 'no array'}, and a geometry needs {needed}.{remedy}")
    values, own, notices = _read(source, path, replace(options, fields=wanted), family)
    domain = own if family.has_own_meshes else family.domain
    static = {name: resampled(values[name], own, domain) for name in wanted if name in family.static}
    if mask:
        try:
            solid = _solid(mask, values[_MASK], own, domain, surrogate, notices)
            static[SOLID_DISTANCE] = solid_distance(solid, domain)
        except OpmixError as error:
            raise OpmixError(f"{path}: {error}") from None
    return Geometry(own if family.has_own_meshes and isinstance(own, Mesh) else None, static, tuple(notices))


def _recordings(
    source: Path | File, path: Path, options: ImportOptions, domain: Domain
) -> tuple[ImportOptions, list[Recording]]:
    """What a file holds, and the options to read it with. An array that does not name its axes has the model's."""
    files = files_in([source]) if isinstance(source, Path) else [source]
    if not options.axes:
        try:
            recordings = read_files(files, path, options, Notices("import"))[1]
            if len(recordings[0].space) == len(domain.shape) or recordings[0].mesh:
                return options, recordings
        except OpmixError:
            pass  # any fault but unnamed axes comes again
        options = replace(options, axes=domain.axis_names)
    return options, read_files(files, path, options, Notices("import"))[1]


def _inputs_among(held: Sequence[str], family: Description) -> dict[str, str]:
    """The file's name for each static input that it holds. Its only array is the only input, whatever it is called."""
    names = without_distance(family.static)
    if len(held) == len(family.static) == len(names) == 1:
        return {names[0]: held[0]}
    by_case = {name.casefold(): name for name in held} | {name: name for name in held}
    return {name: own for name in names if (own := by_case.get(name) or by_case.get(name.casefold()))}


def _mask_among(held: Sequence[str], options: ImportOptions, family: Description, path: Path) -> Mask | None:
    """The array that marks the solid. Its meaning is "" if only its values can tell."""
    if named := options.fluid or (options.solid not in (FROM_NAN, NO_SOLID) and options.solid):
        if named not in held:
            raise OpmixError(f"{path} has no {named}. {suggestion(named, held)}")
        return Mask(named, "fluid" if options.fluid else meaning_by_name(named) or "", True)
    usual = [Mask(name, meaning, False) for name in held if (meaning := meaning_by_name(name))]
    plain = [Mask(name, "", False) for name in held if name.lower() == "mask" or len(held) == 1]
    with_gaps = [Mask(name, FROM_NAN, False) for name in held if name in family.fields]
    return next(iter(with_gaps if options.solid == FROM_NAN else usual + plain + with_gaps), None)


def _read(
    source: Path | File, path: Path, options: ImportOptions, family: Description
) -> tuple[dict[str, np.ndarray], Domain, list[Notice]]:
    """The first frame of the arrays that `options` choose, in the model's units and order; and where that lies."""
    options = replace(options, solid=NO_SOLID, fluid=None, allow_missing=True)
    given = describe_imported(Imported([source] if isinstance(source, Path) else source, options), is_checked=False)
    if len(given.lengths) > 1:
        raise OpmixError(f"{path} holds {len(given.lengths)} cases, and a design has one geometry. Give each a file.")
    own = given.with_last_points(given.shortened).description.domain
    if not same_geometry(own, family.domain) and not given.unplaced:
        raise OpmixError(f"{path} lies on a {own}, but {family.family} on a {family.domain}.")
    names = given.description.fields
    wanted = replace(family, fields=names, parameters=(), static=(), forcing=(), quantities=(), given_frames=1)
    placed = given.settled(wanted)
    matching = Matching(unscaled_spec(wanted), placed.description, placed.judged, True, True)
    if given.unplaced:
        _require_proportions(str(path), matching.domain.shape, family.domain)
    _require_extent(path, matching.domain, family.domain)
    values = matching.converted(placed.read(0, 0, 1).fields[None])[0, 0]
    notices = [notice.about(str(path)) for notice in matching.channels.notices if notice.is_warning]
    return dict(zip(names, values, strict=True)), matching.domain, notices


def _require_proportions(label: str, shape: Sequence[int], domain: Domain) -> None:
    factors = np.divide(shape, domain.shape)
    if factors.size and factors.max() > _SAME_SHAPE * factors.min():
        found = f"{label} has no coordinates, and its shape {tuple(shape)} is not in proportion to {domain.shape}"
        raise OpmixError(f"{found}. Its axes must be ({', '.join(domain.axis_names)}), and cover the whole domain.")


def _require_extent(path: Path, own: Domain, trained: Domain) -> None:
    if isinstance(own, Grid) and isinstance(trained, Grid):
        for given, axis in zip(own.axes, trained.axes, strict=True):
            ends = given.points()[[0, -1]], axis.points()[[0, -1]]
            cell = max(np.diff(given.points()).max(), np.diff(axis.points()).max())
            if abs(ends[0] - ends[1]).max() > _SAME_EXTENT * cell:
                found = "{}: {} runs from {:g} to {:g}, and in training from {:g} to {:g}."
                remedy = "A geometry must cover the same domain, in the same units."
                raise OpmixError(f"{found.format(path, axis.name, *ends[0], *ends[1])} {remedy}")


def _fraction(values: np.ndarray, own: Domain, domain: Domain) -> np.ndarray:
    """A mask or a fraction on the model's points. Flags may be any whole number."""
    return resampled(np.minimum(np.nan_to_num(values), 1), own, domain)


def _solid(
    mask: Mask, values: np.ndarray, own: Domain, domain: Domain, surrogate: Surrogate, notices: list[Notice]
) -> np.ndarray:
    """Which of the model's points a mask's values mark. If that is in doubt, it is the side most like training's."""
    if mask.meaning == FROM_NAN or (not mask.meaning and len(np.unique(values)) > 2 and np.isnan(values).any()):
        if not np.isnan(values).any():
            raise OpmixError(f"{mask.name} has no NaN, and no array marks a solid. Name it with --solid or --fluid.")
        return _fraction(np.isnan(values), own, domain)
    if mask.meaning == "distance" or (not mask.meaning and (values < -0.01).any()):
        return resampled(values, own, domain) < 0
    fraction = _fraction(values, own, domain)
    if mask.meaning:
        return mask.marks(fraction)
    solid, inverse = (mask._replace(meaning=meaning).marks(fraction) for meaning in ("solid", "fluid"))
    family = surrogate.description
    place = family.static.index(SOLID_DISTANCE)
    usual = np.mean([np.mean(np.asarray(state.static)[place] < 0) for state in surrogate.states] or [0])
    if abs(usual - 0.5) > 0.2 and abs(solid.mean() - usual) > 3 * abs(inverse.mean() - usual) and not solid.all():
        text = f"The mask {mask.name} is taken to mark the fluid, since its solid would be unlike those of training."
        notices.append(Notice.warning("solid", f"{text} Name it solid or fluid."))
        return inverse
    return solid
