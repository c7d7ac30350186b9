"""Text, and the numbers and dates in it, as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes
from dateutil import parser

from data_tools.errors import OpmixError

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "?"}
_NUMBER = re.compile(r"[-+−]?(\d[\d.,'’\s]*|[.,]\d+)([eE][-+]?\d+)?")
_DATE = re.compile(r".*(\d[-/.:]\d+[-/.:]\d|\d:\d\d|^\d{4}-\d\d$|\d[- ]\w{3,9}[- ]\d|[A-Za-z]{3,9}[- ]\d\d?,? ?\d\d).*")
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_EPOCH = datetime(1970, 1, 1)


def decoded(content: bytes) -> str | None:
    """The text in some bytes, in whichever common encoding fits them best; None if none does."""
    best = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    return None if best is None else str(best).removeprefix("\ufeff")


def read_text(path: Path) -> str:
    """The text of a file."""
    if (text := decoded(path.read_bytes())) is None:
        raise OpmixError(f"{path} is not text in any common encoding. Save it as UTF-8.")
    return text


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with any decimal mark and grouping. A date with dots is none."""
    return bool(_NUMBER.fullmatch(cell)) and not re.fullmatch(r"\d\d?\.\d\d?\.(\d\d|\d{4})|\d{4}\.\d\d?\.\d\d?", cell)


def is_date(cell: str) -> bool:
    """Whether a cell looks like a date or a time of day."""
    return not is_number(cell) and bool(_DATE.fullmatch(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the cells use: "," or ".". None where every comma could as well separate thousands."""
    in_doubt = False
    for cell in cells:
        if "," in cell and is_number(cell):
            if "." in cell:
                return "," if cell.rindex(",") > cell.rindex(".") else "."
            if cell.count(",") > 1:
                return "."
            if not re.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}", cell):
                return ","
            in_doubt = True
        elif in_doubt and re.fullmatch(r"[-+−]?\d*\.(\d{1,2}|\d{4,})", cell):
            return "."
    return None if in_doubt else "."


def parse_number(cell: str, decimal: str) -> float:
    """The number in a cell, or NaN if the cell marks a missing value. Raises ValueError."""
    if cell.lower() in MISSING:
        return np.nan
    grouping = "." if decimal == "," else ","
    whole, mark, fraction = cell.replace("−", "-").partition(decimal)
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{grouping}'’\s]\d{{3}})+", whole):
        whole = re.sub(r"[^-+\d]", "", whole)
    if grouping in whole + fraction or "_" in cell:
        raise ValueError(cell)
    return float(f"{whole}.{fraction}" if mark else whole)


def parse_date(cell: str, day_first: bool) -> float:
    """The date in a cell, in seconds since 1970; in UTC unless it names a zone. Raises ValueError."""
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        moment = parser.parse(cell, default=_EPOCH, dayfirst=day_first and not re.match(r"\d{4}", cell))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def count_uneven_steps(seconds: np.ndarray) -> int:
    """Count the steps that differ from the median by more than the lengths of months do. Repeated times are skipped."""
    steps = np.diff(seconds[np.sort(np.unique(seconds, return_index=True)[1])])
    if not steps.size:
        return 0
    return int(np.sum(np.abs(steps - np.median(steps)) > 0.11 * abs(np.median(steps))))
