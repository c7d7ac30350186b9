"""Join the recordings of any mix of files into runs, by their fields, levels, members, parameters and times.

Each recording is a tile of (run, field, time). Fields that always come together are chained in time, the chains of
different fields are paired into runs, and the chains of each run are put on the same times.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from data_tools.importers.assembly.aligning import merged
from data_tools.importers.assembly.chaining import chained
from data_tools.importers.assembly.file_names import telling_words
from data_tools.importers.assembly.pairing import Series, paired
from data_tools.importers.assembly.run_marks import with_runs_marked
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Field, Recording, group_by
from data_tools.notices import Notices


def join_recordings(recordings: Sequence[Recording], options: ImportOptions, notes: Notices) -> list[Recording]:
    """Join recordings into some that all have the same fields. Whatever is not joined is a further trajectory."""
    if len(recordings) == 1 and options.join != "time":
        return list(recordings)
    recordings = with_runs_marked(recordings, options, notes)
    holders: dict[str, list[int]] = {}
    for number, recording in enumerate(recordings):
        for name in dict.fromkeys(field.name for field in recording.fields):
            holders.setdefault(name, []).append(number)
    series = []
    for numbers, names in group_by(holders, lambda name: tuple(holders[name])).items():
        tiles = [recordings[at].with_fields([f for f in recordings[at].fields if f.name in names]) for at in numbers]
        series.append(chained(tiles, options, notes))
    if len(series) == 1:
        return series[0]
    if len({recording.path for recording in recordings}) > 1:
        notes.note("The files hold different fields of the same trajectories, and are joined.")
    runs = paired(Series.of_each(series), options)
    return [merged(run, list(holders), options, notes) for run in runs]


def named_by_level(recordings: Sequence[Recording], options: ImportOptions, notes: Notices) -> list[Recording]:
    """Add each field's level to its name, where the files have its array at several: t becomes t_500 and t_850.

    With --join fields, files that differ in nothing else have a part of their own names added.
    """
    if options.join == "samples":
        return list(recordings)
    fields = [field for recording in recordings for field in recording.fields]
    levels = {name: {field.level for field in some} for name, some in group_by(fields, lambda f: f.name).items()}
    on_an_axis = {f.array_name for f in fields if re.fullmatch(r"_[-+.\de]+", f.name.removeprefix(f.array_name))}

    def named(field: Field) -> Field:
        is_one_of_several = len(levels[field.name] - {""}) > 1 or field.name in on_an_axis
        return _with_ending(field, field.level) if field.level and is_one_of_several else field

    results = [replace(recording, fields=list(map(named, recording.fields))) for recording in recordings]
    contents = {
        (tuple(f.name for f in one.fields), None if one.times is None else one.times.tobytes()) for one in results
    }
    if options.join == "fields" and len(contents) == 1 < len(results):
        endings = list(map("_".join, telling_words([recording.path for recording in results])))
        endings = endings if len(set(endings)) == len(results) else list(map(str, range(len(results))))
        notes.note("The files' arrays have the same names, so each field is also named after its file (--join).")
        pairs = zip(results, endings, strict=True)
        return [replace(one, fields=[_with_ending(field, end) for field in one.fields]) for one, end in pairs]
    return results


def _with_ending(field: Field, ending: str) -> Field:
    return replace(field, name=f"{field.name}_{ending}", level="")
