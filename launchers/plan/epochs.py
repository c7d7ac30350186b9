"""How often training will see each dataset, and whether that is absurd."""

from collections.abc import Sequence
from typing import NamedTuple

from data_tools.notices import Notice

_MOST_EPOCHS = 1000  # twice the papers'
_MOST_PASSES = 100  # so many epochs are fine if they are spread over long trajectories
_FEWEST_EPOCHS = 0.5
_FEWEST_PASSES = 0.01


class Exposure(NamedTuple):
    """How much of one family a run trains on."""

    family: str
    epochs: float  # how often each trajectory gives a window
    passes: float  # how often each frame is predicted


def epochs_text(exposures: Sequence[Exposure]) -> str:
    """The range of the families' epochs, for a table."""
    if not exposures:
        return "none, since all the data are solved afresh"
    fewest, most = (_rounded(end(one.epochs for one in exposures)) for end in (min, max))
    return most if fewest == most else f"{fewest} to {most}, by family"


def epoch_warnings(exposures: Sequence[Exposure], length: str) -> list[Notice]:
    """Warn of each family that would be learned by heart, or hardly seen. `length` is the setting that ends the run."""
    texts = []
    for family, epochs, passes in exposures:
        found = f"{family} gets {_rounded(epochs)} epochs"
        weight = f", or give it another weight with +data.families.{family}.weight=" if len(exposures) > 1 else ""
        if epochs > _MOST_EPOCHS and passes > _MOST_PASSES:
            cause = f"each frame is predicted {_rounded(passes)} times, and may be learned by heart"
            texts.append(f"{found}, which is far too many: {cause}. Add data, or lower {length}{weight}.")
        elif epochs < _FEWEST_EPOCHS or passes < _FEWEST_PASSES:
            cause = f"training reaches about {_rounded(100 * min(epochs, passes))}% of its frames"
            texts.append(f"{found}, which is far too few: {cause}. Raise {length} or train.batch{weight}.")
    return [Notice.warning("epochs", text) for text in texts]


def _rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.15g}"
