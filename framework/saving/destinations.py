"""Where a finished model is written: a folder, or an address."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from data_tools.addresses import is_address, local_path, without_secrets
from data_tools.errors import OpmixError
from data_tools.files import writing_to
from data_tools.outputs import Output, Writer
from data_tools.stores.locations import files_at
from data_tools.stores.store import RequestError
from framework.saving.checksums import MOST_INDEX_BYTES, Signature, listed_files, write_checksums
from framework.saving.fetching import PIN
from framework.saving.run_folder import CHECKSUMS_FILE, MODEL_FILE

if TYPE_CHECKING:
    from data_tools.stores.remote import Remote


class Destination:
    """The place for a model whose files match `parts`. It is refused at once if it is plain that it cannot be used."""

    def __init__(self, location: str | os.PathLike[str], writer: Writer, parts: Sequence[str]) -> None:
        if is_address(location) and PIN in str(location):
            raise OpmixError(f"{without_secrets(str(location))} is pinned, and can only be read. Leave out {PIN}….")
        self._place = files_at(str(location)) if is_address(location) else local_path(location).expanduser()
        self._writer = writer
        self._parts = parts
        if isinstance(self._place, Path):
            self._output(self._place).require_replaceable()
        else:
            self._former = self._former_files(self._place)

    def __str__(self) -> str:
        return str(self._place)

    @contextmanager
    def writing(self, alone: bool = False) -> Iterator[Path]:
        """Yield an empty folder. If the block succeeds, its files go to the destination, with their checksums.

        With `alone`, a folder refuses a second writer meanwhile.
        """
        if isinstance(self._place, Path):
            output = self._output(self._place)
            with output.writing_alone() if alone else output.writing() as draft:
                draft.mkdir()
                yield draft
                write_checksums(draft)
            return
        with tempfile.TemporaryDirectory(prefix="opmix-") as folder:
            with writing_to(draft := Path(folder)):
                yield draft
                write_checksums(draft)
            self._upload(self._place, draft)

    def _output(self, folder: Path) -> Output:
        return Output(folder.resolve(), self._writer, self._parts)

    def _former_files(self, store: "Remote") -> list[str]:
        """The parts of the model that is at the address, by its own list."""
        try:
            text = store.fetch_bytes(CHECKSUMS_FILE, MOST_INDEX_BYTES)
        except RequestError as error:
            if error.status != 404:
                raise
            return []
        with suppress(OpmixError):  # another program's file of that name lists nothing of ours
            listed = listed_files(text, CHECKSUMS_FILE)
            return [name for name in listed if any(fnmatchcase(name, part) for part in self._parts)]
        return []

    def _upload(self, store: "Remote", draft: Path) -> None:
        """Send a folder's files, each index after all that it lists. One that is there already is not sent again."""
        names = [path.name for path in sorted(draft.iterdir()) if path.name not in (MODEL_FILE, CHECKSUMS_FILE)]
        files = {name: Signature.of(draft / name) for name in (*names, MODEL_FILE, CHECKSUMS_FILE)}
        to_send = list(files)
        if not self._writer.overwrite:
            found = {name: store.has_same(name, *signature) for name, signature in files.items()}
            if others := [name for name, is_same in found.items() if is_same is False]:
                remedy = f"Choose another place, or give {self._writer.option} to replace that."
                raise OpmixError(f"{store} already holds another {', '.join(others)}. {remedy}")
            to_send = [name for name, is_same in found.items() if not is_same]
        with store.batching():
            for name in to_send:
                store.put(draft / name, name)
            for name in set(self._former) - set(files):
                try:
                    store.remove(name)
                except RequestError as error:
                    warnings.warn(f"{error} It is part of the model that was replaced.", stacklevel=1)
        if not store.has_same(CHECKSUMS_FILE, *files[CHECKSUMS_FILE]):
            raise OpmixError(f"{store} took the model, but does not give it back. Check that it stores what is sent.")
