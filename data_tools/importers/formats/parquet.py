"""A table as Parquet, through pandas."""

from data_tools.importers.file import File, require_extra
from data_tools.importers.formats.tables import CLOCK, arranged, column, dated, labels_trajectories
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
    recording = Recording(file.path, [])
    labels = [name for name in table if labels_trajectories(name, table[name].astype(str).to_numpy())][:1]
    numeric = [name for name in table if table[name].dtype.kind in "biuf" and name not in labels]
    clocks = [name for name in table if table[name].dtype.kind == "M"]
    clocks += [name for name in table if CLOCK.fullmatch(name) and not options.names(name)]
    for name in clocks[:1]:
        if name in numeric:
            recording.times = table[name].to_numpy(float, na_value=float("nan"))
        else:
            since_1970 = pandas.to_datetime(table[name], utc=True) - pandas.Timestamp(0, unit="s", tz="UTC")
            recording.times, recording.time_units = dated(since_1970.dt.total_seconds().to_numpy())
    for name in (name for name in table if name not in clocks[:1] + labels):
        if name in numeric:
            recording.fields.append(column(file.path, name, table[name].to_numpy(float, na_value=float("nan"))))
        else:
            recording.notes.append(f"The column {name} holds no numbers, and is left out.")
    return arranged(recording, (labels[0], table[labels[0]].astype(str).to_numpy(str)) if labels else None, options)
