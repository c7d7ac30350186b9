"""Addresses, whose passwords and signatures stay out of settings, files and messages.

A recipe holds only the public part of an address. The whole one stays in a variable of the environment, which the
jobs of a launch inherit.
"""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from data_tools.errors import OpmixError

_VARIABLE = "OPMIX_SIGNED_ADDRESSES"
_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


@dataclass(frozen=True)
class Address:
    """A location such as https://host/name. It prints without its secrets, and only `whole` gives those."""

    scheme: str
    host: str
    path: str
    credentials: str = field(default="", repr=False)  # what stands before an @
    query: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Read an address. If it is public, it takes back any secrets that `keep` was given for it."""
        scheme, _, rest = text.partition("://")
        if not (parts := _split(text)):
            raise OpmixError(
                f"An address that starts with {scheme}:// cannot be read, since the end of its password is unclear. "
                "Within it, write / as %2F, ? as %3F, # as %23, [ as %5B and ] as %5D. After it, write @ as %40."
            )
        credentials, _, host = parts.netloc.rpartition("@")
        address = cls(parts.scheme, host, parts.path, credentials, parts.query)
        if not address.is_web:  # in an object store, a name alone before an @ is a container's, and # is a letter
            address = replace(address, path=rest.removeprefix(parts.netloc).partition("?")[0])
            address = replace(address, query=rest.partition("?")[2])
            if parts.password is None:
                address = replace(address, host=parts.netloc, credentials="")
        return address if address.has_secrets else address._with_kept_secrets()

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}{self.path}"

    @property
    def is_web(self) -> bool:
        """Whether a web server answers there."""
        return self.scheme in ("http", "https")

    @property
    def has_secrets(self) -> bool:
        """Whether the whole address is more than what it prints."""
        return bool(self.credentials or self.query)

    def whole(self) -> str:
        """The address with its secrets, for a request and for nothing else."""
        credentials = f"{self.credentials}@" if self.credentials else ""
        return f"{self.scheme}://{credentials}{self.host}{self.path}" + (f"?{self.query}" if self.query else "")

    def joined(self, name: str) -> "Address":
        """The address of `name` below this one."""
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def keep(self) -> str:
        """Return the public address, and keep the secrets for this process and for those that it starts."""
        if self.has_secrets:
            os.environ[_VARIABLE] = json.dumps(_kept() | {str(self): self.whole()})
        return str(self)

    def _with_kept_secrets(self) -> "Address":
        if whole := _kept().get(str(self)):
            return Address.parse(whole)
        return self


def is_address(location: object) -> bool:
    """Whether a location is text that starts with a scheme, such as https://."""
    return isinstance(location, str) and _SCHEME.match(location) is not None


def without_secrets(text: str) -> str:
    """Text that may be shown: all that comes before its first address, and that address without its secrets.

    The end of an address cannot be told within other text, so whatever may belong to a secret is left out.
    """
    if not (found := _SCHEME.search(text)):
        return text
    try:
        address = Address.parse(text[found.start() :])
    except OpmixError:
        return f"{text[: found.end()]}…"
    return f"{text[: found.end()]}{without_secrets(address.host + address.path)}"


def local_path(location: str | os.PathLike[str]) -> Path:
    """The path of a file or a folder. An address is refused, before a message can quote it."""
    if isinstance(location, str) and _SCHEME.search(location):
        raise OpmixError(f"{without_secrets(location)} is an address, where a file or a folder is needed. Give a path.")
    return Path(location)


def with_public_addresses(settings: Any, keep: bool = False) -> Any:
    """Nested settings with only the public part of each address. With `keep`, the secrets can be had back."""
    return _with_addresses(settings, Address.keep if keep else str)


def with_whole_addresses(settings: Any) -> Any:
    """Undo `with_public_addresses`, in this process or in one that it has started."""
    return _with_addresses(settings, Address.whole)


def kept_secrets() -> dict[str, str]:
    """The variable that a job must have to know the secrets, if there are any."""
    return {_VARIABLE: os.environ[_VARIABLE]} if _VARIABLE in os.environ else {}


def _split(text: str) -> SplitResult | None:
    """The parts of an address; or None if a /, ? or # in its password may have been taken for the end of the host."""
    try:
        parts = urlsplit(text)
        has_later_at = "@" in parts.path + parts.query + parts.fragment
        is_unclear = has_later_at and (
            parts.password is not None or (parts.port is None and parts.netloc.endswith(":"))
        )
    except ValueError:  # what follows the colon is no port, or a bracket is not closed
        return None
    return None if is_unclear else parts


def _with_addresses(value: Any, spelt: Callable[[Address], str]) -> Any:
    """A copy of a value in which each address with a secret is `spelt`, at any depth of lists and dicts."""
    if isinstance(value, list):
        return [_with_addresses(item, spelt) for item in value]
    if isinstance(value, dict):
        return {key: _with_addresses(item, spelt) for key, item in value.items()}
    if is_address(value) and (address := Address.parse(value)).has_secrets:
        return spelt(address)
    return value


def _kept() -> dict[str, str]:
    return json.loads(os.environ.get(_VARIABLE, "{}"))
