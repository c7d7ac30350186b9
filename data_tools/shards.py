"""Write a WebDataset tar while indexing it, and read single samples back by that index."""

import zlib
from collections.abc import Iterable
from pathlib import Path

from data_tools.errors import OpmixError
from data_tools.manifest import SampleRecord, ShardRecord
from data_tools.samples import Sample, decode_sample
from data_tools.statistics import Statistics, merge_statistics
from data_tools.storage import atomically, sha256_of
from data_tools.trajectory import Description, Trajectory

_REMEDY = "Copy the dataset again, or delete its folder and make it anew."


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:05d}.tar"


def write_shard(
    path: Path, split: str, samples: Iterable[Sample], description: Description
) -> tuple[ShardRecord, Statistics]:
    """Write the shard atomically. The statistics are empty unless it is for training."""
    from webdataset import TarWriter  # imports torch, which readers do not need

    area_shares = description.domain.area_shares()
    spans = []
    statistics: Statistics = {}
    with atomically(path) as draft:
        with draft.open("wb") as file, TarWriter(file, "opmix", "opmix", encoder=False, mtime=0) as tar:
            for sample in samples:
                offset = tar.tarstream.offset
                tar.write(sample.members())
                place = [sample.header[key] for key in ("trajectory", "environment", "first_frame")]
                spans.append((*place, len(sample.arrays["fields"]), offset, tar.tarstream.offset - offset))
                if split == "train":
                    statistics = merge_statistics([statistics, sample.statistics(area_shares)])
        with draft.open("rb") as written:
            records = tuple(SampleRecord._make((*span, zlib.crc32(written.read(span[-1])))) for span in spans)
    return ShardRecord(path.name, split, path.stat().st_size, sha256_of(path), records), statistics


def read_sample(folder: Path, shard: ShardRecord, sample: SampleRecord) -> Trajectory:
    path = folder / shard.file
    with path.open("rb") as file:
        file.seek(sample.offset)
        stored = file.read(sample.size)
    if zlib.crc32(stored) != sample.crc32:
        raise OpmixError(f"{path} is damaged: trajectory {sample.trajectory} fails its checksum. {_REMEDY}")
    return decode_sample(stored)


def check_shard(folder: Path, shard: ShardRecord, *, content: bool = False) -> None:
    """Refuse a shard that is missing or of the wrong size; with `content`, one with any byte changed."""
    path = folder / shard.file
    if not path.is_file():
        raise OpmixError(f"{path} is missing, though the manifest lists it. {_REMEDY}")
    if path.stat().st_size != shard.size:
        raise OpmixError(f"{path} is damaged: it has {path.stat().st_size} bytes, not {shard.size}. {_REMEDY}")
    if content and sha256_of(path) != shard.sha256:
        raise OpmixError(f"{path} is damaged: it fails its checksum. {_REMEDY}")
