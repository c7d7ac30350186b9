"""Describe a dataset."""

import os
from pathlib import Path
from typing import Any

from data_tools.format.dataset import Dataset, open_dataset
from data_tools.format.statistics import statistics_to_json
from data_tools.format.storage import PLAIN
from data_tools.geometry.domain import domain_from_json
from data_tools.memory import size_text
from data_tools.outputs import Output, Writer
from data_tools.stores.folder import Folder
from data_tools.stores.locations import Location
from data_tools.units import step_unit
from data_tools.viewing.pictures import write_preview

_NO_PREVIEW = "not drawn, since preview.png may be yours. Use `opmix inspect` with --preview FILE or --overwrite."


def inspect_dataset(location: Location, verify: bool = True) -> dict[str, Any]:
    """A dataset's description, splits, statistics and source, ready for JSON.

    With `verify`, every byte of every shard is checked first.
    """
    dataset = open_dataset(location)
    manifest = dataset.manifest
    for shard in manifest.shards:
        dataset.store.check(shard, content=verify)
    splits = {}
    for split in manifest.splits:
        entries = Dataset(dataset.store, manifest, split).entries
        sizes = [shard.size for shard in manifest.shards if shard.split == split]
        splits[split] = {
            "trajectories": len(entries),
            "environments": len({entry.environment for entry in entries}),
            "fewest_frames": min(entry.frames for entry in entries),
            "most_frames": max(entry.frames for entry in entries),
            "shards": len(sizes),
            "bytes": sum(sizes),
        }
    facts = {"path": str(dataset.store), "verified": verify, **manifest.description.to_json()}
    facts["storage"] = str(manifest.storage.on(manifest.description.domain.shape))
    facts["notes"] = manifest.notes
    return {**facts, "splits": splits, "statistics": statistics_to_json(manifest.statistics), "source": manifest.source}


def draw_preview(location: Location, writer: Writer, path: Path | None = None) -> Path | None:
    """Write a picture of a dataset's first trajectory, and return its path.

    By default it goes in the dataset's folder; or in the working one, if that cannot be written to. If a file of the
    user's has that default name, nothing is drawn.
    """
    dataset = open_dataset(location)
    is_writable = isinstance(dataset.store, Folder) and os.access(dataset.store.path, os.W_OK)
    output = Output(path or Path(str(dataset.store) if is_writable else "", "preview.png"), writer)
    if not (path or writer.overwrite) and any(output.foreign_files()):
        return None
    write_preview(dataset, output)
    return output.path


def as_text(facts: dict[str, Any]) -> str:
    """What `inspect_dataset` returned, as lines for a person to read."""
    step = f"{facts['dt']:g} {step_unit(facts.get('time_units', ''))}".strip()
    units = {name: f" ({unit})" for name, unit in facts.get("units", {}).items()}
    timing = f"time step: {step}; evaluation gives {facts['given_frames']} frame(s) and predicts the rest"
    lines = [f"{facts['family']}, in {facts['path']}" + (" (checksums verified)" if facts["verified"] else "")]
    if "format" in facts["source"]:
        lines.append(f"  format: {facts['source']['format']}")
    lines += [f"  axes of {name}: {axes}" for name, axes in facts["source"].get("axes", {}).items()]
    lines.append(f"  geometry: {domain_from_json(facts['domain'])}")
    lines.append(f"  {timing if facts['given_frames'] else 'steady: one frame, and no time step'}")
    for group in ("fields", "parameters", "static", "forcing", "quantities"):
        moments = facts["statistics"].get(group)
        for channel, name in enumerate(facts.get(group, ())):
            values = ", ".join(f"{key} {moments[key][channel]:.4g}" for key in ("mean", "std", "min", "max") if moments)
            title = f"{'quantity' if group == 'quantities' else group.removesuffix('s')} {name}{units.get(name, '')}"
            lines.append(f"  {title}" + (f": in train, {values}" if values else ""))
    lines += [f"  symmetry: {symmetry}" for symmetry in facts["symmetries"]]
    for split, size in facts["splits"].items():
        frames = "–".join(map(str, dict.fromkeys([size["fewest_frames"], size["most_frames"]])))
        contents = f"{size['trajectories']} × {frames} frames, {size['environments']} environment(s)"
        lines.append(f"  split {split}: {contents}, {size['shards']} shard(s), {size_text(size['bytes'])}")
    if facts["storage"] != str(PLAIN):
        lines.append(f"  stored in {facts['storage']}")
    lines += [f"  note: {note}" for note in facts["notes"]]
    if "preview" in facts:
        lines.append(f"  preview: {facts['preview'] or _NO_PREVIEW}")
    return "\n".join(lines)
