"""Save the data of APEBench's scenarios as NumPy files. Run it with a Python that has `apebench`, and no opmix."""

import argparse
from pathlib import Path

import apebench  # type: ignore[import-not-found]
import numpy as np

SCENARIOS = {  # by our name: its name, and the number of dimensions
    "burgers_1d": ("diff_burgers", 1),
    "kdv_1d": ("diff_kdv", 1),
    "ks_1d": ("diff_ks", 1),
    "burgers_2d": ("diff_burgers", 2),
    "ks_2d": ("diff_ks", 2),
    "kolmogorov_2d": ("phy_kolm_flow", 2),
}
SCORED_STEPS = 100


def main() -> None:
    """Write NAME-train.npy and NAME-test.npy for each scenario, as (sample, time, field, *space)."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS)
    options = parser.parse_args()
    for name in options.scenarios:
        known_as, dimensions = SCENARIOS[name]
        scenario = apebench.scenarios.scenario_dict[known_as](
            num_spatial_dims=dimensions, test_temporal_horizon=SCORED_STEPS
        )
        np.save(options.folder / f"{name}-train.npy", scenario.get_train_data())
        np.save(options.folder / f"{name}-test.npy", scenario.get_test_data())


if __name__ == "__main__":
    main()
