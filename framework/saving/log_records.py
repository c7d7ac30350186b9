"""Read train.jsonl, even while it is being written."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_TAIL_BYTES = 65536
_FIRST_BYTES = b'{"step": '


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """The log's records, one for each step. A line that was cut short is left out."""
    if path.exists():
        with path.open("rb") as lines:
            yield from filter(None, map(_parse, lines))


def last_record(path: Path) -> dict[str, Any] | None:
    """The newest whole record, found without reading the rest of the log."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return next(filter(None, map(_parse, reversed(file.readlines()))), None)


def is_log(path: Path) -> bool:
    """Whether every line of a file is a step's record, as training writes them. A kill may have cut the last short."""
    with path.open("rb") as lines:
        return all(_is_record(line) if line.endswith(b"\n") else _begins_a_record(line) for line in lines)


def _is_record(line: bytes) -> bool:
    return (_parse(line) or {}).keys() >= {"steps", "grad_norm", "family_loss"}


def _begins_a_record(line: bytes) -> bool:
    # After a power cut, a file may end in zeros.
    return _FIRST_BYTES.startswith(line.rstrip(b"\0")[: len(_FIRST_BYTES)])


def loss_of(record: dict[str, Any]) -> str:
    """A record's loss, as words for the user."""
    return "loss not finite" if record["loss"] is None else f"loss {record['loss']:.3g}"


def _parse(line: bytes) -> dict[str, Any] | None:
    """None for a line that was cut short."""
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) and "step" in record else None
