"""Placement is three numbers."""

from dataclasses import dataclass, replace

from data_tools.errors import OpmixError, require_at_least


def share_of(count: int, parts: int, part: int) -> range:
    """Part `part` of range(count). Earlier parts take the remainder."""
    size, extra = divmod(count, parts)
    start = part * size + min(part, extra)
    return range(start, start + size + (part < extra))


def largest_divisor(count: int, most: int) -> int:
    return max(divisor for divisor in range(1, min(most, count) + 1) if count % divisor == 0)


@dataclass(frozen=True)
class Placement:
    data: int | None = None  # by default one, or under torchrun all the ranks that are left
    expert: int = 1
    space: int = 1

    def __post_init__(self) -> None:
        require_at_least(1, "placement.", self, "expert", "space", *(["data"] if self.data is not None else []))

    @property
    def model_ranks(self) -> int:
        return self.expert * self.space

    @property
    def ranks(self) -> int:
        return (self.data or 1) * self.model_ranks

    def filling(self, ranks: int) -> "Placement":
        """This placement on exactly `ranks` ranks."""
        filled = replace(self, data=self.data or max(ranks // self.model_ranks, 1))
        if filled.ranks != ranks:
            raise OpmixError(f"{filled} needs {filled.ranks} ranks, but {ranks} were started. Make the two agree.")
        return filled

    def __str__(self) -> str:
        return f"placement.data={self.data or 1} placement.expert={self.expert} placement.space={self.space}"
