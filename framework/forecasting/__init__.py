"""What every model has in common: the `Forecaster` interface, its settings and its inputs."""

from data_tools.registry import BuiltIn, Registry

_BUILT_IN = {
    "mixture": BuiltIn("mixture.model.Mixture"),
    "continuous": BuiltIn("continuous.model.ContinuousMixture"),
    "linear": BuiltIn("baselines.linear.Linear"),
    "shared": BuiltIn("shared.model.SharedMixture"),
}
FORECASTERS = Registry("framework", "framework.forecasting.forecaster.Forecaster", _BUILT_IN)
