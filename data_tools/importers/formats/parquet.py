"""A table as Parquet, through pandas."""

from data_tools.importers.file import File, require_extra
from data_tools.importers.formats.tables import CLOCK, recordings_of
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

    table = pandas.read_parquet(file.path)
    index_is_data = any(table.index.names) or table.index.dtype.kind == "M"
    table = table.reset_index(drop=not index_is_data).rename(columns=str)
    has_dates = any(kind.kind == "M" for kind in table.dtypes)
    clocks = [name for name in table if CLOCK.fullmatch(name) and not (has_dates or options.names(name))]
    if clocks and table[clocks[0]].dtype.kind not in "biuf":  # dates as text
        table[clocks[0]] = pandas.to_datetime(table[clocks[0]], utc=True)
    return recordings_of(Recording(file.path, []), dict(table.items()), options)
