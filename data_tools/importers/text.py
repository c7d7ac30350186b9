"""Turn the bytes of a user's text into characters."""

from pathlib import Path

from data_tools.errors import OpmixError

_ANY_BYTES = "latin-1"  # the last to be tried, so that the library never goes on to guess


def decoded(content: bytes, source: Path | None = None) -> str:
    """The text in the encoding that its byte-order mark names; else in UTF-8 if it is valid; else in Windows-1252.

    Bytes that are none of these are refused, if they are all that the file `source` holds.
    """
    from bs4 import UnicodeDammit

    if not content:  # of which the library would warn
        return ""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", _ANY_BYTES])
    if source and text.original_encoding == _ANY_BYTES:
        raise OpmixError(f"{source} is not valid text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return text.unicode_markup or ""
