"""Which of a recording's arrays become the fields, the inputs and the parameters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from data_tools.errors import OpmixError, suggestion
from data_tools.importers.containers.archive import abridged
from data_tools.importers.file import reading
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Field, Recording, Retiming
from data_tools.notices import Notices

_ROUNDING = 1e-6  # of the largest real part: an imaginary part below it is what an inverse FFT leaves


def with_wanted_fields(
    recordings: Sequence[Recording], options: ImportOptions, notes: Notices, needed: Collection[str] = ()
) -> list[Recording]:
    """The recordings with only the fields that may be taken, so that no other stands in the way of joining them.

    Those that --inputs names, or that a model has `needed`, get the role "input"; or "forcing", if they have
    frames as the fields do.
    """
    every = {field.name: field for recording in recordings for field in recording.fields}
    known = {name for field in every.values() for name in (field.name, field.array_name)}
    fields, inputs = (set((names or {}).values()) for names in (options.fields, options.inputs))
    picks = bool(fields & known)  # or --fields gives names to fields that have none
    for option, names in (("--fields", fields if picks else ()), ("--inputs", inputs)):
        if unknown := sorted(set(names) - known):
            raise OpmixError(f"{option} {unknown[0]} is not in {recordings[0].path}. {suggestion(unknown[0], every)}")

    def with_role(field: Field) -> Field | None:
        names = {field.name, field.array_name}
        if names & fields:
            return field if field.role == "field" else replace(field, role="field")
        if names & inputs or (field.name in needed and (picks or field.role != "field")):
            return replace(field, role="forcing" if field.role == "field" else "input")
        is_default = field.role == "input" or (field.role == "field" and not picks)
        return field if is_default else None

    wanted = [list(filter(None, map(with_role, recording.fields))) for recording in recordings]
    taken = {field.name for some in wanted for field in some}
    if not taken:
        return list(recordings)
    _note_left_out([name for name in every if name not in taken], notes)
    return [recording.with_fields(some) for recording, some in zip(recordings, wanted, strict=True) if some]


def _note_left_out(names: Sequence[str], notes: Notices) -> None:
    if names:
        notes.note(f"Left out: {', '.join(names)} (--fields, --inputs).")


def choose_fields(
    recordings: Sequence[Recording], options: ImportOptions, notes: Notices, needed: Collection[str] = ()
) -> list[Recording]:
    """Apply --fields and --inputs. A field that would be left out becomes an input if it is `needed`.

    Each recording gets the same fields in the same order, of the role "field" or "input", and all real.
    """
    first = recordings[0]
    if options.inputs is None:
        inputs = {f.name: f.name for f in first.fields if f.role == "input" and not options.names(f.name)}
    else:
        inputs = _expand_channels("--inputs", options.inputs, first)
    fields = _predicted_fields(first, inputs, options)
    if not fields:
        raise OpmixError(f"{first.path} has no field left to predict. Name one with --fields.")
    taken = {*fields, *fields.values(), *inputs, *inputs.values()}
    inputs |= {field.name: field.name for field in first.fields if field.name in needed and field.name not in taken}
    _note_left_out([f.name for f in first.fields if f.name not in (*fields.values(), *inputs.values())], notes)
    complex_names = {old for old in (*fields.values(), *inputs.values()) if _is_complex(old, recordings, notes)}
    varying = {field.name for recording in recordings for field in recording.fields if field.frames > 1}
    chosen = []
    for recording in recordings:
        by_name = {field.name: field for field in recording.fields}
        kept = []
        for role, names in (("field", fields), ("input", inputs)):
            for new, old in names.items():
                if old not in by_name:
                    raise OpmixError(f"{recording.path} has no {old}, which {first.path} has. Choose with --fields.")
                field = by_name[old]
                if role == "input" and old in varying and field.frames == 1:  # and static in this run alone
                    field = replace(field, retiming=Retiming.at(np.zeros(recording.frames, int)))
                for ending in ("_real", "_imag") if old in complex_names else ("",):
                    kept.append(replace(field, name=new + ending, role=role, imaginary=ending == "_imag"))
        _require_equal_frames(recording, kept)
        chosen.append(recording.with_fields(kept))
    return chosen


def _predicted_fields(recording: Recording, inputs: Mapping[str, str], options: ImportOptions) -> dict[str, str]:
    """The new and the old name of each field to predict: those of --fields, or by default all but the `inputs`."""
    others = [field for field in recording.fields if field.name not in inputs.values()]
    default = [field for field in others if field.role == "field"]
    default = default or [field for field in others if field.role != "spare"]
    fields = {field.name: field.name for field in default}
    if options.fields is None:
        return fields
    # Plain names that the file lacks, one for each anonymous field, are names for those fields.
    are_plain = len(options.fields) == len(default) and all(new == old for new, old in options.fields.items())
    if are_plain and all(field.is_anonymous and not options.names(field.name) for field in default):
        return dict(zip(options.fields, fields, strict=True))
    return _expand_channels("--fields", options.fields, recording)


def _expand_channels(option: str, names: Mapping[str, str], recording: Recording) -> dict[str, str]:
    """Each new name and the field's old one, where an array's name stands for all its channels."""
    known = [field.name for field in recording.fields]
    expanded: dict[str, str] = {}
    for new, old in names.items():
        channels = [old] if old in known else [f.name for f in recording.fields if f.array_name == old]
        if not channels:
            raise OpmixError(f"{option} {old} is not in {recording.path}. {suggestion(old, known)}")
        expanded |= {new + name.removeprefix(old) if len(channels) > 1 else new: name for name in channels}
    return expanded


def _require_equal_frames(recording: Recording, fields: Sequence[Field]) -> None:
    frames = max(field.frames for field in fields if field.role == "field")
    for field in fields:
        if field.frames != frames and (field.role == "field" or field.frames > 1):
            hint = "Give it with --inputs." if field.frames == 1 else "Leave it out, with --fields or --inputs."
            problem = f"{field.name} has {field.frames} frame(s), and the fields {frames}."
            raise OpmixError(f"{recording.path}: {problem} {hint}")


def _is_complex(name: str, recordings: Sequence[Recording], notes: Notices) -> bool:
    """Whether a field has an imaginary part that is more than rounding, in any recording."""
    parts = [part for one in recordings for field in one.fields if field.name == name for part in field.parts]
    arrays = [part.array for part in parts if part.array.stored.dtype.kind == "c"]
    if not arrays:
        return False
    real = imaginary = 0.0
    for array in arrays:
        with reading(array.path):
            for block in map(array.stored.read, array.stored.blocks()):
                real = np.fmax(real, np.fmax.reduce(np.abs(block.real), axis=None), dtype=float)
                imaginary = np.fmax(imaginary, np.fmax.reduce(np.abs(block.imag), axis=None), dtype=float)
    if imaginary > _ROUNDING * real:
        notes.note(f"{name} is complex, and becomes two fields.")
        return True
    notes.note(f"{name} is stored as complex, with an imaginary part of at most {imaginary:.1g}, which is dropped.")
    return False


def _with_scalars(
    recordings: Sequence[Recording], options: ImportOptions, notes: Notices, needed: Collection[str] | None
) -> list[Recording]:
    """Make parameters of the scalars and attributes that differ between trajectories, or that --param names."""
    asked = {name if given is None else given for name, given in options.param.items() if not isinstance(given, tuple)}
    held = [recording.attributes | recording.scalars for recording in recordings]
    taken = []
    for name in (name for name in held[0] if all(name in numbers for numbers in held)):
        values = np.concatenate([numbers[name] for numbers in held])
        differs = np.isfinite(values).all() and np.ptp(values) > 0
        # An attribute that is a whole number is more often a seed, a year or a version.
        is_physical = name in recordings[0].scalars or (values % 1).any()
        is_wanted = (differs and is_physical) if needed is None else name in needed
        if name in asked or is_wanted:
            taken.append(name)
        elif differs:
            notes.note(f"{name} may only number the trajectories, and is left out (--param {name}={name}).")
    scalars = dict.fromkeys(name for recording in recordings for name in recording.scalars)
    if left := [name for name in scalars if name not in taken and name not in options.param]:
        notes.note(f"Numbers that are left out: {abridged(left, 12)} (--param {left[0]}={left[0]}).")
    pairs = zip(recordings, held, strict=True)
    return [replace(one, params={name: numbers[name] for name in taken} | one.params) for one, numbers in pairs]


def choose_parameters(
    recordings: Sequence[Recording], options: ImportOptions, notes: Notices, needed: Collection[str] | None = None
) -> list[Recording]:
    """Apply --param. Each recording gets the same parameters, and a value of each for every sample.

    If the parameters that are `needed` are known, the files' scalars of those names are taken, and no others.
    """
    recordings = _with_scalars(recordings, options, notes, needed)
    total = sum(one.samples for one in recordings)
    files = list(dict.fromkeys(one.path for one in recordings))
    chosen = []
    position = 0
    for recording in recordings:
        params = dict(recording.params)
        for name, given in options.param.items():
            if name in recording.stated:
                continue
            if isinstance(given, tuple):
                if len(given) not in (1, len(files), total):
                    remedy = f"Give one; or one for each of the {len(files)} file(s), or of the {total} trajectories."
                    raise OpmixError(f"--param {name} has {len(given)} values. {remedy}")
                if len(given) == len(files):
                    params[name] = np.array([given[files.index(recording.path)]])
                elif len(given) == total:
                    params[name] = np.array(given[position : position + recording.samples])
                else:
                    params[name] = np.array(given)
            elif not any((given or name) in one.params for one in ([recording] if given else recordings)):
                old = given or name
                hint = suggestion(old, recording.params) if recording.params else "It has none."
                raise OpmixError(f"--param: {old} is no number, and no parameter of {recording.path}. {hint}")
            elif given:
                params[name] = params.pop(given)
            else:
                params.pop(name, None)
        for name, stored in params.items():
            # Through text, so that a float32 0.1 is 0.1, and --ood nu=0.1 finds it.
            params[name] = np.broadcast_to(np.asarray(stored).astype(str).astype(float), recording.samples)
        for name, exact in params.items():
            if not (is_finite := np.isfinite(exact)).all():
                raise OpmixError(f"{recording.path}: {name} is not finite in trajectory {np.argmin(is_finite)}.")
        chosen.append(replace(recording, params=params))
        position += recording.samples
    _require_same_parameters(chosen)
    return chosen


def _require_same_parameters(recordings: Sequence[Recording]) -> None:
    for recording in recordings:
        if differing := recording.params.keys() ^ recordings[0].params.keys():
            name = min(differing)
            fault = f"Only one of {recordings[0].path} and {recording.path} has the parameter {name}."
            raise OpmixError(f"{fault} Give it for all with --param {name}=A,B,…, or drop it with --param {name}=none.")
