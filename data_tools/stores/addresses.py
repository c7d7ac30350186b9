"""Keep the passwords and signatures of addresses out of settings, files and messages.

A recipe holds only the public part of an address. The whole one stays in a variable of the environment, which the
jobs of a launch inherit.
"""

import json
import os
from urllib.parse import urlsplit

_VARIABLE = "OPMIX_SIGNED_ADDRESSES"


def public_address(url: str) -> str:
    """The address without a password, and on the web without a user or a query either."""
    parts = urlsplit(url)
    if parts.scheme in ("http", "https"):
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
    # Elsewhere a name before an @ may be a container's.
    return url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1) if parts.password else url


def keep_secret(url: str) -> str:
    """Return the public address, and keep the whole one for `whole_address`."""
    public = public_address(url)
    if public != url:
        os.environ[_VARIABLE] = json.dumps(_kept() | {public: url})
    return public


def whole_address(url: str) -> str:
    """The address with any secret that was kept for it."""
    return _kept().get(url, url)


def _kept() -> dict[str, str]:
    return json.loads(os.environ.get(_VARIABLE, "{}"))
