"""Text for the cells of a table that a spreadsheet may open."""

import re

_NUMBER = re.compile(r"[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def as_plain_text(text: str) -> str:
    """Quote text that a spreadsheet would take as a formula. A number with a sign is none."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text
