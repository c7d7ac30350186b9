"""Deal trajectories, or the frames of one long one, into splits."""

from collections.abc import Mapping

from data_tools.errors import OpmixError
from data_tools.manifest import SPLITS


def split_in_order(
    count: int, shares: Mapping[str, float], what: str, least: int = 1, gap: int = 0
) -> dict[str, range]:
    """Consecutive ranges of `least` items or more, with `gap` items between them. The first takes what is left."""
    first, *rest = [split for split in SPLITS if split in shares]
    usable, total = count - gap * len(rest), sum(shares.values())
    sizes = {split: max(round(usable * shares[split] / total), least) for split in rest}
    sizes = {first: usable - sum(sizes.values())} | sizes
    if sizes[first] < least:
        raise OpmixError(
            f"{count} {what} are too few to split into {', '.join(sizes)}. "
            "Name fewer splits, as in --split train=0.7,id=0.3 or --split train=1."
        )
    ranges, start = {}, 0
    for split, size in sizes.items():
        ranges[split] = range(start, start + size)
        start += size + gap
    return ranges
