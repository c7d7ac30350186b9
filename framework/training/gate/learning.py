"""Record the experts' forecasts of many draws, on all the ranks, and fit the gate to them."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from framework.models.zero_shot.experts import EXPERTS
from framework.models.zero_shot.model import GATE, ZeroShotMixture
from framework.placement.process_group import ProcessGroup
from framework.training.gate.draws import Draws, WeightedFamily
from framework.training.gate.fitting import fitted_gate
from framework.training.gate.records import Record

logger = logging.getLogger(__name__)
_REPORTS = 10  # of progress


def learn_gate(
    model: ZeroShotMixture,
    corpus: Sequence[WeightedFamily],
    count: int,
    seed: int,
    folder: Path,
    world: ProcessGroup,
    must_stop: Callable[[], bool] = lambda: False,
) -> dict[str, Any] | None:
    """The findings of a whole model, with a gate that is learned from `count` draws. All ranks call this.

    Each record is kept in `folder`, from which a later call goes on. Returns None if any rank's `must_stop` ended it.
    """
    folder = folder / _fingerprint(model, corpus, seed)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.safetensors" for number in range(count)]
    missing = world.all_gather_object([number for number, path in enumerate(paths) if not path.exists()])[0]
    draws = Draws(corpus, seed)
    rounds = range(0, len(missing), world.size)
    for turn, first in enumerate(rounds):
        if turn % (len(rounds) // _REPORTS + 1) == 0:
            logger.info("Learning the gate: %d of %d draws are forecast.", count - len(missing) + first, count)
        for number in missing[first + world.rank : first + world.rank + 1]:
            Record.of(model, draws[number]).write(paths[number])
        if any(world.all_gather_object(must_stop())):
            return None
    # Every rank fits, so that none waits past its timeout. They then agree on the first one's result.
    gate = fitted_gate([Record.read(path) for path in paths], seed)
    return model.findings | {GATE: world.all_gather_object(gate.to_json())[0]}


def _fingerprint(model: ZeroShotMixture, corpus: Sequence[WeightedFamily], seed: int) -> str:
    """Changes when the records would, so that those of other weights or data are never used."""
    digest = hashlib.sha256(repr((model.settings, list(corpus), seed, EXPERTS)).encode())
    for weight in model.parameters():
        digest.update(weight.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
