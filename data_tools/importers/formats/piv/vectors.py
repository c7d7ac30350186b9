"""Find the positions and the velocities among a table's columns, and mask the vectors that are invalid."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from data_tools.importers.formats.tables.table import CLOCK, Table, is_asked_for
from data_tools.importers.options import ImportOptions

_COMPONENT = re.compile(
    r"(?i)(?:velocity )?(v[xyz]|[xyzuvw])(?: pix| ?\(.*\)(?=\[))?(?: ?[(\[](.*)[)\]]| ([mcuµ]?m|pi?x\w*|\w+/\w+))?"
)
_ROLES = {"vx": "u", "vy": "v", "vz": "w"}
_MOST_GAPS = 4  # points of the grid, for each that has a row
# Which vectors are invalid, by the name of the column that says so.
Rules = Mapping[str, Callable[[np.ndarray], np.ndarray]]
_RULES: Rules = {
    "chc": lambda codes: codes <= 0,  # Insight
    "isvalid": lambda codes: codes == 0,  # DaVis
    "vector type [-]": lambda codes: codes == 0,  # PIVlab
    "isnan": lambda codes: codes != 0,
}


def as_vectors(table: Table, options: ImportOptions, rules: Rules, zeros_are_invalid: bool = False) -> Table:
    """The table with plain names and units for its positions and velocities, and with invalid vectors masked.

    Other columns are spare. `rules` are the program's own for columns that mark vectors; one that --fields names does
    not. `zeros_are_invalid` where there is no such column.
    """
    names = _name_components(table)
    velocities = [names[role] for role in "uvw" if role in names]
    if not {*"xyuv"} <= names.keys():
        return table
    rules = {**_RULES, **rules}
    marks = [name for name in table.columns if name.lower() in rules]
    invalid = np.zeros(len(table), bool)
    for name in (name for name in marks if not is_asked_for(name, options)):
        invalid |= rules[name.lower()](table.columns.pop(name))
        table.notes.append(f"The vectors that {name} marks as invalid are masked, unless --fields names it.")
    if not marks and zeros_are_invalid:
        invalid = np.all([table.columns[name] == 0 for name in velocities], axis=0)
        table.notes.append("Vectors that are exactly zero are masked, since DaVis writes invalid ones so.")
    table.spare = {name for name in table.numeric if name not in names.values() and not CLOCK.fullmatch(name)}
    for name in {*velocities, *table.spare}:
        table.columns[name] = np.where(invalid, np.nan, table.columns[name])
    return _on_whole_grid(table, names["x"], names["y"])


def _name_components(table: Table) -> dict[str, str]:
    """Move the units out of the names of the positions and the velocities. Returns the new names, by x, y, u and so on.

    Where there are several, one in physical units goes before one in pixels, and that before one with no units.
    """
    found = defaultdict(list)
    for name in table.numeric:
        if match := _COMPONENT.fullmatch(name):
            found[_ROLES.get(match[1].lower(), match[1].lower())].append((name, match[1], match[2] or match[3] or ""))
    names = {}
    for role, columns in found.items():
        old, new, unit = max(columns, key=lambda one: (bool(one[2]), not re.match("pi?x", one[2])))
        for other, *_ in columns:
            if other != old:
                del table.columns[other]
                table.notes.append(f"The column {other} is left out for {old}.")
        table.columns = {new if name == old else name: values for name, values in table.columns.items()}
        table.units[new] = unit.strip("-")
        names[role] = new
    return names


def _on_whole_grid(table: Table, x: str, y: str) -> Table:
    """One frame's table, with a row of missing values for each point of its grid that has none."""
    (xs, across), (ys, down) = (np.unique(table.columns[name], return_inverse=True) for name in (x, y))
    is_one_frame = table.times is None or np.ptp(table.times) == 0
    if not (is_one_frame and len(table) < len(xs) * len(ys) <= _MOST_GAPS * len(table)):
        return table
    lacking = np.setdiff1d(np.arange(len(xs) * len(ys)), across * len(ys) + down)
    whole = table.select(np.concatenate([np.arange(len(table)), np.zeros_like(lacking)]))
    for name in (name for name in whole.numeric if name.lower() != "z" and not CLOCK.fullmatch(name)):
        added = xs[lacking // len(ys)] if name == x else ys[lacking % len(ys)] if name == y else np.nan
        whole.columns[name][len(table) :] = added
    return whole
