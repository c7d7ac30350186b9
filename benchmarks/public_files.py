"""Forecast public files that other people's solvers and instruments made, zero-shot, with a shared model."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.commands import opmix
from framework.evaluation.evaluator import Evaluator
from framework.evaluation.settings import EvaluationSettings
from framework.placement.device_mesh import DeviceMesh
from framework.saving.run_folder import located_model
from opmix import open_dataset

FILES = {
    "Burgers with a shock": "pinns/burgers_shock.mat",
    "Kuramoto-Sivashinsky": "pinns/KS.mat",
    "nonlinear Schrödinger": "pinns/NLS.mat",
    "heat on a mesh, from COMSOL": "pinnacle/heat_darcy.dat",
    "air temperature in a storm, every 6 hours": "geocat/Tstorm.cdf",
}
ELEVEN_FRAMES = EvaluationSettings(max_steps=11, rollouts_per_trajectory=16)


def main() -> None:
    """Print a Markdown table of the VRMSE over 11 frames from 10, with as many rollouts as each file holds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("data", type=Path, help="the folder of the public files")
    options = parser.parse_args()
    evaluator = Evaluator(located_model(options.checkpoint), ELEVEN_FRAMES, DeviceMesh())
    print("| file | VRMSE | persistence | ratio | good for |\n|---|---|---|---|---|")
    for name, file in FILES.items():
        with tempfile.TemporaryDirectory() as scratch:
            dataset = Path(scratch, "data")
            opmix("import", options.data / file, "--out", dataset, "--split", "train=1", "--given-frames", "10")
            result = evaluator.evaluate(open_dataset(dataset, "train"))
        assert result is not None  # nothing stops it
        error, persistence, good_for = (result.scores[key] for key in ("vrmse", "persistence_vrmse", "good_for"))
        print(f"| {name} | {error:.3g} | {persistence:.3g} | {error / persistence:.2g} | {good_for} |", flush=True)


if __name__ == "__main__":
    main()
