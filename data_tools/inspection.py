"""Describe a dataset, after verifying every shard."""

from pathlib import Path
from typing import Any

from data_tools.dataset import Dataset
from data_tools.domain import domain_from_json
from data_tools.manifest import Manifest
from data_tools.shards import check_shard
from data_tools.statistics import statistics_to_json


def inspect_dataset(folder: Path) -> dict[str, Any]:
    manifest = Manifest.read(folder)
    for shard in manifest.shards:
        check_shard(folder, shard, content=True)
    splits = {}
    for split in manifest.splits:
        entries, shards = Dataset(folder, manifest, split).entries, [s for s in manifest.shards if s.split == split]
        splits[split] = {
            "trajectories": len(entries),
            "environments": len({entry.environment for entry in entries}),
            "fewest_frames": min(entry.frames for entry in entries),
            "most_frames": max(entry.frames for entry in entries),
            "shards": len(shards),
            "bytes": sum(shard.size for shard in shards),
        }
    statistics = statistics_to_json(manifest.statistics)
    about = manifest.description.to_json()
    return {"path": str(folder), **about, "splits": splits, "statistics": statistics, "source": manifest.source}


def as_text(facts: dict[str, Any]) -> str:
    lines = [
        f"{facts['family']}, in {facts['path']} (checksums verified)",
        f"  domain: {domain_from_json(facts['domain'])}",
        f"  time step: {facts['dt']:g}; evaluation gives {facts['given_frames']} frame(s) and predicts the rest",
    ]
    for group in ("fields", "parameters", "static", "forcing"):
        moments = facts["statistics"].get(group)
        for channel, name in enumerate(facts[group]):
            values = ", ".join(f"{key} {moments[key][channel]:.4g}" for key in ("mean", "std", "min", "max") if moments)
            lines.append(f"  {group.removesuffix('s')} {name}" + (f": in train, {values}" if values else ""))
    for split, size in facts["splits"].items():
        frames = "–".join(map(str, dict.fromkeys([size["fewest_frames"], size["most_frames"]])))
        lines.append(
            f"  {split}: {size['trajectories']} × {frames} frames, {size['environments']} environment(s), "
            f"{size['shards']} shard(s), {size['bytes'] / 1e6:.1f} MB"
        )
    return "\n".join(lines + [f"  note: {note}" for note in facts["source"].get("notes", ())])
