"""Fetch a model from an address into a cache. Only JSON and safetensors come, and nothing is run.

The cache has a folder for each model, named by the checksum of its model.json, which holds those of its other files.
So a folder never changes, and a run that starts from one always finds the same weights.
"""

import hashlib
import os
import re
import shutil
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from data_tools.addresses import Address, is_address, without_secrets
from data_tools.errors import OpmixError
from data_tools.files import atomically, cache_folder, remove, remove_drafts, sha256_of, write_text
from data_tools.memory import size_text
from data_tools.stores.locations import files_at
from data_tools.stores.store import RequestError
from framework.saving.checksums import (
    MOST_INDEX_BYTES,
    MOST_MODEL_FILE_BYTES,
    Signature,
    indexed_files,
    listed_files,
)
from framework.saving.run_folder import CHECKSUMS_FILE, MODEL_FILE, located_model

if TYPE_CHECKING:
    from data_tools.stores.remote import Remote

PIN = "#sha256="
_ABSENT = (403, 404)  # S3 answers 403 for a missing file, to one who may not list the bucket
_TRIES_BEFORE_THE_CACHE = 2


def local_model(location: str | os.PathLike[str]) -> Path:
    """The folder of a run or a model that a user names: by its path, its address, or as one that comes with opmix."""
    if not is_address(location):
        return located_model(location)
    text, pin = _without_pin(str(location))
    place = files_at(text, index=MODEL_FILE)
    if isinstance(place, Path):
        if pin and not _is_whole(place, pin):
            raise OpmixError(f"{place} does not hold the model that its address is pinned to.")
        return place
    if pin and _is_whole(_cached(pin), pin):
        return _cached(pin)
    record = cache_folder() / "models" / "addresses" / hashlib.sha256(str(place).encode()).hexdigest()
    last = record.read_text() if record.is_file() and not pin else None
    has_fallback = last is not None and (_cached(last) / MODEL_FILE).is_file()
    try:
        digest, model_file = _current(place, _TRIES_BEFORE_THE_CACHE if has_fallback else None)
    except RequestError as error:
        is_refusal = error.status is not None and error.status < 500 and error.status != 429
        if is_refusal or not (last and _is_whole(_cached(last), last)):
            raise
        warnings.warn(f"{error} Using the copy that was last fetched from there, {PIN[1:]}{last}.", stacklevel=1)
        return _cached(last)
    if pin and pin != digest:
        raise OpmixError(f"The model at {place} is not the one that its address is pinned to: it has {PIN}{digest}.")
    _fill_cache(place, digest, model_file)
    if digest != last:
        write_text(record, digest)
    return _cached(digest)


def model_name(location: str | os.PathLike[str]) -> str:
    """The last part of a model's path or address, with no secret."""
    if not is_address(location):
        return Path(location).resolve().name
    return Path(str(Address.parse(_without_pin(str(location))[0]))).name


def _without_pin(text: str) -> tuple[str, str | None]:
    address, is_pinned, pin = text.partition(PIN)
    if is_pinned and not re.fullmatch("[0-9a-fA-F]{64}", pin):
        found = f"{without_secrets(address)} is pinned to something that is no SHA-256."
        raise OpmixError(f"{found} End it with {PIN} and the 64 digits that `opmix export` printed.")
    return address, pin.lower() or None


def _cached(digest: str) -> Path:
    return cache_folder() / "models" / digest


def _is_whole(folder: Path, digest: str) -> bool:
    """Whether a folder holds the model with this checksum, undamaged."""
    with suppress(OSError):
        if sha256_of(path := folder / MODEL_FILE) == digest:
            files = indexed_files(path.read_bytes(), str(path))
            return all(Signature.of(folder / name) == signature for name, signature in files.items())
    return False


def _current(store: "Remote", tries: int | None) -> tuple[str, bytes | None]:
    """The checksum of the model.json that is at the address now; and that file, if it had to be read for that."""
    try:
        listed = listed_files(store.fetch_bytes(CHECKSUMS_FILE, MOST_INDEX_BYTES, tries), f"{store}/{CHECKSUMS_FILE}")
        return listed[MODEL_FILE].sha256, None
    except RequestError as error:
        if error.status not in _ABSENT:
            raise
    try:  # a run's model, or an export of an earlier version, has no list
        text = store.fetch_bytes(MODEL_FILE, MOST_MODEL_FILE_BYTES, tries)
    except RequestError as error:
        if error.status != 404:
            raise
        remedy = "Give the address of an export's folder, or of a run's model/."
        raise RequestError(f"{store} holds no model that you may read: it has no {MODEL_FILE}. {remedy}", 404) from None
    return hashlib.sha256(text).hexdigest(), text


def _fill_cache(store: "Remote", digest: str, model_file: bytes | None) -> None:
    """Download a model, unless the cache has it whole. Of several processes, one does so and the others wait."""
    folder = _cached(digest)
    if _is_whole(folder, digest):
        return
    with FileLock(folder.with_name(".lock")):
        if _is_whole(folder, digest):
            return
        remove(folder)
        remove_drafts(folder)
        with atomically(folder) as draft:
            draft.mkdir()
            if model_file is None:
                store.fetch(MODEL_FILE, draft / MODEL_FILE, MOST_MODEL_FILE_BYTES, digest)
            else:
                (draft / MODEL_FILE).write_bytes(model_file)
            files = indexed_files((draft / MODEL_FILE).read_bytes(), f"{store}/{MODEL_FILE}")
            _require_room(store, sum(size for size, _ in files.values()), draft)
            for name, (size, sha256) in files.items():
                store.fetch(name, draft / name, size, sha256)


def _require_room(store: "Remote", size: int, folder: Path) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        found = f"The model at {store} is larger than the {size_text(free)} that are free in {folder.parent}."
        raise OpmixError(f"{found} Make room, or set XDG_CACHE_HOME to a folder that has more.")
