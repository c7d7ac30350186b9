"""A table as Parquet, through pandas."""

from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.file import File, require_extra
from data_tools.importers.formats.tables.arranging import recordings_of
from data_tools.importers.formats.tables.cells import DATE, kinds_of
from data_tools.importers.formats.tables.csv_files import parse_dates
from data_tools.importers.formats.tables.table import CLOCK, Table, is_asked_for
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording

NAME = "Parquet"


def recognises(file: File) -> bool:
    """Whether the file starts with Parquet's signature."""
    return file.head.startswith(b"PAR1")


def read(file: File, options: ImportOptions) -> list[Recording]:
    """A recording for each trajectory in the table, as from CSV."""
    require_extra(file.path, "pyarrow", "parquet")
    import pandas

    frame = pandas.read_parquet(file.path)
    if isinstance(frame.index, pandas.RangeIndex) and not frame.index.name:
        frame = frame.reset_index(drop=True)
    else:
        frame = frame.reset_index(names=[name or f"column_{at}" for at, name in enumerate(frame.index.names)])
    columns = {str(name): _values(column) for name, column in frame.items()}
    table = Table(file.path, columns, np.arange(len(frame)), is_text=False)
    if not len(table):
        raise OpmixError(f"{file.path} has no rows.")
    if not any(values.dtype.kind == "M" for values in columns.values()):
        texts = [
            name for name, values in columns.items() if values.dtype.kind == "O" and not is_asked_for(name, options)
        ]
        if dated := [name for name in texts if kinds_of(columns[name][-1:])[0] == DATE and CLOCK.fullmatch(name)]:
            parse_dates(table, dated, options.dt)
    return recordings_of(table, options)


def _values(column: Any) -> np.ndarray:
    """A series as NumPy's numbers, dates in UTC or durations; or else as text."""
    import pandas

    if isinstance(column.dtype, pandas.CategoricalDtype):
        column = column.astype(object).infer_objects()
    kind = pandas.api.types.infer_dtype(column)
    if kind == "period":
        return column.dt.to_timestamp().to_numpy()
    if kind == "date" or column.dtype.kind == "M":
        return pandas.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()
    if kind == "time" or column.dtype.kind == "m":
        return pandas.to_timedelta(column.map(str, na_action="ignore") if kind == "time" else column).to_numpy()
    if kind == "integer" and not column.hasnans:
        return np.asarray(column.tolist())
    if kind in ("integer", "floating", "decimal", "boolean", "empty"):
        return column.astype("Float64" if kind == "boolean" else float).to_numpy(float, na_value=np.nan)
    return column.map(str, na_action="ignore").astype(object).fillna("").to_numpy(object)
