"""The columns that say what each row is of: its position, its trajectory, and its variable or level."""

import re
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.formats.tables.table import POSITION, Table, is_asked_for, labels_trajectories
from data_tools.importers.options import FIELD, MEANINGS, NOT_SPACE, POINT, ImportOptions
from data_tools.importers.scattered import lattice_of

_MOST_GAPS = 4  # values of a long table's fields, for each of its rows
_VARIABLE = re.compile(r"(?i)(var(iable)?|param(eter)?|quantity|element|measure(ment)?|metric|short)(_?name)?")
_LEVEL = re.compile(r"(?i)(p?lev(el)?|\w+_level|isobaric\w*)(\W.*)?")
_HEIGHT = re.compile(r"(?i)(depth|height|altitude|pressure)(\W.*|_\w{1,4})?")  # as likely a parameter, but on a map
VALUE = re.compile(r"(?i)val(ue)?s?|data")


class Keys(NamedTuple):
    """The names of the columns that tell a table's rows apart, beside the time."""

    positions: dict[str, str]  # by axis; none in a time series
    runs: list[str]  # labels of trajectories, such as member or station
    parameters: list[str]  # numbers that do the same
    variables: list[str]  # labels of fields
    level: str | None
    unit: str | None  # the column that gives each variable's units

    @property
    def of_fields(self) -> list[str]:
        """The columns that say which field a row belongs to."""
        return [*self.variables, *filter(None, [self.level])]


def position_columns(table: Table, options: ImportOptions) -> dict[str, str]:
    """The columns that may say where each row lies, by their axis."""
    found = {}
    for name in table.numeric:
        if (match := POSITION.fullmatch(name)) and not is_asked_for(name, options):
            axis = match[1].lower() if match[1] else "xyz"[int(match[2])]
            found[MEANINGS.get(axis, axis)] = name
    return dict(sorted(found.items()))


def codes_of(size: int, *columns: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of the values in some columns of this size, in the order in which they come."""
    import pandas

    codes = np.zeros(size, int)
    for values in columns:
        own, distinct = pandas.factorize(values, use_na_sentinel=False)
        codes = pandas.factorize(codes * len(distinct) + own)[0]
    return codes


def find_keys(table: Table, options: ImportOptions) -> Keys:
    """The keys of a table. A column is one by its name, or because times and positions repeat without it."""
    columns = table.columns
    runs = [name for name in columns if labels_trajectories(name, columns[name]) and not is_asked_for(name, options)]
    positions = position_columns(table, options)
    if (name := next((name for name in runs if name.lower() == "id"), "")) and positions:
        points = codes_of(len(table), *(columns[axis] for axis in positions.values()))
        if np.array_equal(points, codes_of(len(table), columns[name])):
            runs.remove(name)
            table.notes.append(f"The column {name} counts the points, and is left out.")
            del columns[name]
    first_run = codes_of(len(table), *(columns[name] for name in runs)) == 0
    if not _is_long(table.select(first_run), positions, runs, options):
        positions = {}
    taken = [*positions.values(), *runs]
    others = [
        name for name in columns if name not in taken and name not in table.spare and not is_asked_for(name, options)
    ]
    texts = [name for name in others if columns[name].dtype.kind in "OM"]
    variables = [name for name in others if _names_variables(name, name in texts)]
    may_be_height = "latitude" in positions or not positions
    levels = [name for name in others if _LEVEL.fullmatch(name) or (may_be_height and _HEIGHT.fullmatch(name))][:1]
    telling: list[str] = []
    if positions or table.times is not None:
        known = [*(columns[name] for name in taken), *([] if table.times is None else [table.times])]
        telling = _telling(table, codes_of(len(table), *known), [*variables, *levels, *texts], others, options)
    # A variable's values may come at times of their own, and a file for each level has that one in all its rows.
    if any(map(VALUE.fullmatch, table.numeric)):
        telling += [name for name in variables if len(set(columns[name])) <= (len(table) / 2 if name in texts else 1)]
    telling += [name for name in levels if positions and len(set(columns[name])) == 1]
    further = [name for name in telling if name not in variables + levels]
    variables = [name for name in variables if name in telling]
    keys = Keys(
        positions,
        runs + [name for name in further if name in texts],
        [name for name in further if name not in texts],
        variables,
        next((name for name in levels if name in telling), None),
        next((name for name in texts if variables and _gives_units(table, name, variables)), None),
    )
    for name in (*runs, *telling):
        if (lacking := (columns[name] == "") | (columns[name] != columns[name])).any():
            place = table.place(np.argmax(lacking))
            raise OpmixError(f"{table.path}: {place} lacks its {name}. Mend it, or delete it.")
    return keys


def _gives_units(table: Table, name: str, variables: list[str]) -> bool:
    """Whether a column is called unit, and has one for each variable."""
    kinds = codes_of(len(table), *(table.columns[variable] for variable in variables))
    return name.lower() in ("unit", "units") and np.array_equal(kinds, codes_of(len(table), kinds, table.columns[name]))


def _names_variables(name: str, is_text: bool) -> bool:
    is_axis = MEANINGS.get(name.lower()) == FIELD and len(name) > 1
    return is_axis or (is_text and bool(_VARIABLE.fullmatch(name)))


def _is_long(table: Table, positions: dict[str, str], runs: list[str], options: ImportOptions) -> bool:
    """Whether each row is one point at one time, so that the times and the positions both repeat."""
    has_values = not set(table.numeric) <= {*positions.values(), *runs}
    if not (positions and has_values) or set(options.axes or [POINT]) <= set(NOT_SPACE):
        return False
    places = [table.columns[name] for name in positions.values()]
    firsts = np.unique(codes_of(len(table), *places), return_index=True)[1]
    if table.times is None:
        points = np.stack(places, axis=1)[firsts].astype(float)
        points = points[np.isfinite(points).all(1)]
        is_grid = len(places) > 1 and len(points) > 1 and lattice_of(points) is not None
        return is_grid or POINT in (options.axes or ())
    times = len(np.unique(table.times))
    return len(firsts) > 1 and 2 * times <= len(table) and times * len(firsts) <= _MOST_GAPS * len(table)


def _telling(
    table: Table, codes: np.ndarray, labels: list[str], others: list[str], options: ImportOptions
) -> list[str]:
    """The columns that tell apart rows with equal `codes`: some `labels`, and the `others` that make a sweep."""
    chosen: list[str] = []
    for name in dict.fromkeys(labels):
        finer = codes_of(len(table), codes, table.columns[name])
        # A label splits most of the rows, and each of its values comes with most times. A measurement does neither.
        splits_most = finer.max() + 1 >= 1.25 * (codes.max() + 1)
        recurs = len(set(table.columns[name])) * (codes.max() + 1) <= _MOST_GAPS * (finer.max() + 1)
        if splits_most and recurs and len(set(table.columns[name])) <= len(table) / 2:
            chosen.append(name)
            codes = finer
    if (repeats := np.bincount(codes).max()) == 1:
        return chosen
    numeric = [name for name in others if name in table.numeric and name not in chosen]
    few = [name for name in numeric if 1 < len(np.unique(table.columns[name])) <= repeats]
    few = [name for name in few if codes_of(len(table), codes, table.columns[name]).max() > codes.max()]
    sweep = codes_of(len(table), *(table.columns[name] for name in few))
    has_fields = len(few) < len(numeric) or any(is_asked_for(name, options) for name in table.numeric)
    tells_apart = codes_of(len(table), codes, sweep).max() + 1 >= max(0.9 * len(table), 1.25 * (codes.max() + 1))
    return chosen + few if few and has_fields and sweep.max() + 1 == repeats and tells_apart else chosen
