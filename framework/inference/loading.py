"""`opmix.load` and `opmix.save`."""

import os

from data_tools.errors import OpmixError, differences
from data_tools.outputs import Writer
from framework.inference.forecaster import Forecaster, as_forecaster
from framework.models.model import meta_model
from framework.saving.destinations import Destination
from framework.saving.models import open_model, write_whole_model
from framework.saving.run_outputs import MODEL_PARTS


def load(path: str | os.PathLike[str], *, trust: bool = False) -> Forecaster:
    """Load a trained model, whole and on the CPU. Nothing is unpickled.

    Args:
        path: A run, a checkpoint, an export, "opmix-base" or "opmix-small"; or a model's address, such as
            hf://OWNER/REPOSITORY, s3://BUCKET/NAME or https://HOST/NAME, which is fetched into a cache.
        trust: Let the model import a backbone, basis or forecaster that is not opmix's own.

    Returns:
        The model, an `nn.Module` whose `rollout` makes forecasts.
    """
    return as_forecaster(open_model(path, trust, "trust=True").build())


def save(model: Forecaster, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Store a model that `load` returned, after training it further. `load` and `checkpoint=` read it back.

    Args:
        model: The model, on any device. It may be compiled, or wrapped in DistributedDataParallel.
        path: A new or empty folder; or one that `save` wrote and nobody has changed since, which is replaced.
            It may be an address too.
        overwrite: Replace any model in the folder. Its other files stay.

    Raises:
        OpmixError: The folder holds something else, a weight is not finite, or layers were added or resized.
    """
    while not isinstance(model, Forecaster) and (inner := getattr(model, "_orig_mod", getattr(model, "module", None))):
        model = inner
    if not isinstance(model, Forecaster):
        raise OpmixError(f"opmix.save takes what opmix.load returned, and not a {type(model).__name__}.")
    destination = Destination(path, Writer("opmix.save", overwrite, "overwrite=True"), MODEL_PARTS)
    built = meta_model(model.settings, list(model.families.values()))
    shapes = ({name: tuple(weight.shape) for name, weight in one.named_parameters()} for one in (built, model))
    if changes := differences(*shapes):
        raise OpmixError(f"The model's weights have changed their shapes, so it could not be loaded: {changes[0]}.")
    if diverged := [name for name, weight in model.named_parameters() if not weight.isfinite().all()]:
        raise OpmixError(f"{diverged[0]} is not finite, so training has diverged. Nothing was saved.")
    with destination.writing() as draft:
        write_whole_model(draft, model, model.trained_steps)
