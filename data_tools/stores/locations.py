"""Which store serves which location."""

import os
from pathlib import Path
from urllib.parse import unquote

from data_tools.addresses import Address, is_address, local_path
from data_tools.stores.folder import Folder
from data_tools.stores.store import Store

Location = str | os.PathLike[str]


def within(location: Location, name: str) -> Location:
    """The location of `name` in a folder, or under an address."""
    return Address.parse(str(location)).joined(name).keep() if is_address(location) else Path(location, name)


def store_at(location: Location | Store, cache: Location | None = None) -> Store:
    """The store for a folder or a URL. A remote one keeps its shards in `cache`, if that is given."""
    if isinstance(location, Store):
        return location
    if not is_address(location):
        return Folder(local_path(location))
    if (address := Address.parse(str(location))).scheme == "file":
        return Folder(Path(unquote(address.path)))
    from data_tools.stores.hub import HubFiles, HubRepository
    from data_tools.stores.remote import Remote  # imports fsspec

    kind = Remote if address.scheme != "hf" else HubFiles if address.host == "buckets" else HubRepository
    return kind(address, None if cache is None else local_path(os.path.expandvars(cache)).expanduser())
