"""Which store serves which location."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from data_tools.stores.addresses import whole_address
from data_tools.stores.folder import Folder
from data_tools.stores.store import Store

Location = str | os.PathLike[str]


def is_url(location: Location) -> bool:
    """Whether a location is text that starts with a scheme, such as https://."""
    return isinstance(location, str) and re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", location) is not None


def within(location: Location, name: str) -> Location:
    """The location of `name` in a folder, or under an address."""
    return f"{str(location).rstrip('/')}/{name}" if is_url(location) else Path(location, name)


def store_at(location: Location | Store, cache: Location | None = None) -> Store:
    """The store for a folder or a URL. A remote one keeps its shards in `cache`, if that is given."""
    if isinstance(location, Store):
        return location
    if not is_url(location):
        return Folder(Path(location))
    if (parts := urlsplit(str(location))).scheme == "file":
        return Folder(Path(unquote(parts.path)))
    from data_tools.stores.remote import Remote  # imports fsspec

    return Remote(whole_address(str(location)), None if cache is None else Path(os.path.expandvars(cache)).expanduser())
