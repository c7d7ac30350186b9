"""`opmix generate`: one family of the main job, into a folder of the user's choice."""

from pathlib import Path

from tqdm import tqdm

from data_tools.errors import require_choice
from data_tools.generation import Generation
from launchers.composition import compose_recipes


def generate_family(name: str, folder: Path, size: str, resolution: int | None, seed: int) -> None:
    overrides = ["recipe=imooe_multi_pde", "cluster=local", f"size={size}", f"data.generation.seed={seed}"]
    if resolution is not None:
        overrides += [f"data.resolution={resolution}", f"data.latitudes={resolution}"]
    data = compose_recipes(overrides)[0].data
    require_choice("family", name, data.families)
    import torch

    (family,) = (planned.family for planned in data.generations(folder) if planned.description.family == name)
    generation = Generation(family, data.generation, folder)
    shards = generation.run("cuda" if torch.cuda.is_available() else "cpu")
    for _ in tqdm(shards, desc=name, total=len(generation.plan()), unit="shard", leave=False, disable=None):
        pass
