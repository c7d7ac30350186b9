"""A folder on a web server that takes PUT and DELETE. It cannot be listed, so it holds a model, and no dataset."""

from pathlib import Path
from typing import Any

from fsspec.asyn import sync

from data_tools.stores.remote import Remote


class WebFolder(Remote):
    """A store on a web server that can be written."""

    def put(self, path: Path, name: str) -> None:
        """Upload a file. Its length is stated, since many servers take no request in chunks."""
        headers = {"Content-Length": str(path.stat().st_size)}
        self._request(name, lambda files, url: files.put_file(str(path), url, method="put", headers=headers), "written")

    def remove(self, name: str) -> None:
        """Delete a file, if it is there."""
        self._request(name, lambda files, url: sync(files.loop, _delete, files, url), "deleted")


async def _delete(files: Any, url: str) -> None:
    session = await files.set_session()
    async with session.delete(files.encode_url(url)) as answer:
        if answer.status != 404:
            answer.raise_for_status()
