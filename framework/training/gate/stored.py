"""Give a new gate to a model that is saved, or to one whose training has just ended."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from data_tools.errors import OpmixError
from data_tools.files import remove
from data_tools.loading.source import Source
from data_tools.outputs import Output
from data_tools.sources.generation import SolvedSource
from framework.layers.initialisation import allocate
from framework.models.model import meta_model
from framework.models.zero_shot.model import ZeroShotMixture
from framework.placement.process_group import ProcessGroup
from framework.saving.models import SavedModel, write_whole_model
from framework.saving.tensor_files import host_copies
from framework.training.engine.engine import Engine
from framework.training.gate.draws import WeightedFamily
from framework.training.gate.learning import learn_gate


def write_with_new_gate(
    saved: SavedModel, corpus: Sequence[WeightedFamily], draws: int, seed: int, output: Output
) -> None:
    """Copy a saved model to `output`, with a gate from so many `draws`. A shared model becomes a zero-shot mixture."""
    if saved.settings.forecaster.get("_target_") == "shared":
        saved.settings = replace(saved.settings, forecaster=saved.settings.forecaster | {"_target_": "zero_shot"})
    model = saved.build()
    if not isinstance(model, ZeroShotMixture):
        raise OpmixError(f"The model in {saved.folder} has no gate. Give one that recipe=shared has trained.")
    if not (draws and corpus):
        raise OpmixError("The gate has nothing to learn from. Keep a random family, and train.gate_draws above 0.")
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    records = output.path.with_name(f".{output.path.name}.gate")
    findings = learn_gate(model, corpus, draws, seed, records, ProcessGroup())
    assert findings, "nothing tells it to stop"
    model.adopt(findings)
    with output.writing_alone() as draft:
        draft.mkdir()
        write_whole_model(draft, model, saved.step)
    remove(records)


def give_gate(
    engine: Engine, sources: Sequence[Source], draws: int, seed: int, records: Path, must_stop: Callable[[], bool]
) -> bool:
    """Give a zero-shot mixture a new gate from the endless sources. Returns False if it was told to stop.

    All ranks call this. Each forecasts its draws with a whole copy of the model, and so need not keep step with others.
    """
    corpus = [WeightedFamily(source.family, source.weight) for source in sources if isinstance(source, SolvedSource)]
    if not (isinstance(engine.model, ZeroShotMixture) and draws and corpus):
        return True
    world = engine.ranks.world
    whole = meta_model(engine.model.settings, list(engine.model.families.values()))
    assert isinstance(whole, ZeroShotMixture)
    allocate(whole)
    for pieces in world.all_gather_object(host_copies(engine.weights())):
        for name, rows, values in pieces:
            torch.atleast_1d(whole.get_parameter(name).data)[rows.start : rows.stop] = values
    findings = learn_gate(whole.to(engine.ranks.device).eval(), corpus, draws, seed, records, world, must_stop)
    if findings:
        engine.model.adopt(findings)
    return findings is not None
