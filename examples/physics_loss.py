"""A physics loss: add the residual of Burgers' equation to the loss, and report it as a metric.

Such a term helps only where the stored frames obey the equation, so the viscosity is one that the grid resolves.
"""

import math

from torch import Tensor

import opmix

NU = 0.1


def residual(frames: opmix.Frames) -> Tensor:
    """The mean square of u_t + u u_x − ν/π u_xx for each sample, midway between each two frames."""
    rate = (frames.prediction - frames.previous) / frames.description.dt
    u = (frames.prediction + frames.previous) / 2
    advection = u * frames.derivative(u, "x")
    diffusion = NU / math.pi * frames.derivative(u, "x", "x")
    return frames.mean((rate + advection - diffusion).square())


if __name__ == "__main__":
    for weight in (0, 1):
        run = opmix.launch(
            "recipe=burgers_1d",
            "size=smoke",
            "cluster=local",
            "data.resolution=64",
            f"data.families.burgers_1d.solver.nu={NU}",
            "train.steps=150",
            "+objective.terms.physics._target_=physics_loss.residual",
            f"+objective.terms.physics.weight={weight}",
            "+evaluate.metrics.residual._target_=physics_loss.residual",
        )
        scores = run.metrics["families"]["burgers_1d"]["id"]
        print(f"weight {weight}: VRMSE {scores['vrmse']:.4f}, residual {scores['metrics']['residual']:.4f}")
