"""How many ranks a run has on each of its three axes."""

from dataclasses import dataclass, replace

from data_tools.errors import OpmixError, require_at_least


def largest_divisor(count: int, most: int) -> int:
    """The largest number up to `most` that divides `count`."""
    return max(divisor for divisor in range(1, min(most, count) + 1) if count % divisor == 0)


@dataclass(frozen=True)
class Placement:
    """How many ranks share the batch (`data`), the experts (`expert`) and the grid (`space`)."""

    data: int | None = None  # by default one, or under torchrun all the ranks that are left
    expert: int = 1
    space: int = 1

    def __post_init__(self) -> None:
        require_at_least(1, "placement.", self, "expert", "space")
        if self.data is not None:
            require_at_least(1, "placement.", self, "data")

    @property
    def model_ranks(self) -> int:
        """The ranks that together hold one copy of the model."""
        return self.expert * self.space

    @property
    def ranks(self) -> int:
        """The ranks of the whole job."""
        return (self.data or 1) * self.model_ranks

    def filling(self, ranks: int) -> "Placement":
        """This placement on exactly `ranks` ranks."""
        filled = replace(self, data=self.data or max(ranks // self.model_ranks, 1))
        if filled.ranks != ranks:
            raise OpmixError(f"{filled} needs {filled.ranks} ranks, but {ranks} were started. Make the two agree.")
        return filled

    def __str__(self) -> str:
        return f"placement.data={self.data or 1} placement.expert={self.expert} placement.space={self.space}"
