"""Which store serves which location."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from data_tools.addresses import Address, is_address, local_path
from data_tools.stores.folder import Folder
from data_tools.stores.store import Store

if TYPE_CHECKING:
    from data_tools.stores.remote import Remote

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
    return _remote(address, None if cache is None else local_path(os.path.expandvars(cache)).expanduser())


def files_at(text: str, index: str = "") -> "Remote | Path":
    """The place of a few whole files, such as a model's. The address may end with the name of their `index`.

    Unlike a dataset, they can be written to a web server.
    """
    address = Address.parse(text)
    address = replace(address, path=address.path.removesuffix(f"/{index}"))
    if address.scheme == "file":
        return Path(unquote(address.path))
    from data_tools.stores.web_folder import WebFolder  # imports fsspec

    return WebFolder(address) if address.is_web else _remote(address)


def _remote(address: Address, cache: Path | None = None) -> "Remote":
    from data_tools.stores.hub import HubFiles, HubRepository
    from data_tools.stores.remote import Remote  # imports fsspec

    kind = Remote if address.scheme != "hf" else HubFiles if address.host == "buckets" else HubRepository
    return kind(address, cache)
