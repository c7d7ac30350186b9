"""The models, and what they have in common: the `Model` interface, its settings and its input."""

from data_tools.registry import BuiltIn, Registry

_BUILT_IN = {
    "mixture": BuiltIn("mixture.model.Mixture"),
    "continuous": BuiltIn("continuous.model.ContinuousMixture"),
    "shared": BuiltIn("shared.model.SharedMixture"),
    "cape": BuiltIn("baselines.cape.Cape"),
    "coda": BuiltIn("baselines.coda.Coda"),
    "dpot": BuiltIn("baselines.dpot.Dpot"),
    "dyad": BuiltIn("baselines.dyad.Dyad"),
    "geps": BuiltIn("baselines.geps.Geps"),
    "informer": BuiltIn("baselines.series.informer.Informer"),
    "linear": BuiltIn("baselines.series.linear.Linear"),
    "moirai_moe": BuiltIn("baselines.series.moirai_moe.MoiraiMoe"),
}
FORECASTERS = Registry("framework.models", "framework.models.model.Model", _BUILT_IN)
