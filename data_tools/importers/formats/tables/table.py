"""A table's columns, on their way from the file to a recording."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.options import MEANINGS, SAMPLE, ImportOptions

CLOCK = re.compile(r"(?i)(t|time|times|timestamp|date|datetime|step|frame|year|month|day|hour)s?(\W.*|_\w{1,7})?")
POSITION = re.compile(
    r"(?i)(?:(x|y|z|lat|latitude|lon|longitude)(?:[-_]?coord(?:inate)?)?|points[:_]([012]))(?: ?[(\[](.*)[)\]])?"
)
UNNAMED = re.compile(r"column_\d+")


@dataclass
class Table:
    """Columns of equal length: of numbers, of NumPy's dates or durations, or of text."""

    path: Path
    columns: dict[str, np.ndarray]
    rows: np.ndarray  # each one's line in a text file, or else its number
    is_text: bool = True
    notes: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    spare: set[str] = field(default_factory=set)  # the columns that are left out unless they are asked for
    times: np.ndarray | None = None  # of each row, once its clock has been taken from the columns
    time_units: str = ""
    is_cyclic: bool = False  # the times come round again, as a day's hours do, so they cannot sort the rows

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def numeric(self) -> list[str]:
        """The names of the columns of numbers."""
        return [name for name, values in self.columns.items() if values.dtype.kind in "biuf"]

    def select(self, rows: np.ndarray) -> "Table":
        """Some of the rows. Both tables share their notes."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        times = None if self.times is None else self.times[rows]
        return replace(self, columns=columns, rows=self.rows[rows], times=times)

    def place(self, row: int | np.integer) -> str:
        """Where a row lies in the file, in words for a message."""
        return f"{'line' if self.is_text else 'row'} {self.rows[row]}"

    def refusal(self, name: str, row: int | np.integer, fault: str) -> OpmixError:
        """The error for one cell."""
        return OpmixError(f"{self.path}: {name} on {self.place(row)} is {self.columns[name][row]!r}, {fault}.")


def is_asked_for(name: str, options: ImportOptions) -> bool:
    """Whether --fields or --inputs names this very column, which is then nothing but a field."""
    return name in (*(options.fields or {}).values(), *(options.inputs or {}).values())


def labels_trajectories(name: str, values: np.ndarray) -> bool:
    """Whether a column, such as run, says which trajectory each row belongs to."""
    is_named_so = (MEANINGS.get(name.lower()) == SAMPLE and len(name) > 1) or name.lower() == "id"
    return is_named_so and len(set(values)) <= len(values) / 2
