"""A physics loss: add the residual of Burgers' equation to the loss, and report it as a metric.

It shows how such a term is written. At this size, the term does not lower the residual on new trajectories.
"""

from torch import Tensor

import opmix


def residual(frames: opmix.Frames) -> Tensor:
    """The mean square of u_t + u·∇u − ν Δu for each sample, midway between each two frames."""
    rate = (frames.prediction - frames.previous) / frames.description.dt
    state = (frames.prediction + frames.previous) / 2
    u, v = state[:, :, :1], state[:, :, 1:]
    advection = u * frames.derivative(state, "x") + v * frames.derivative(state, "y")
    laplacian = frames.derivative(state, "x", "x") + frames.derivative(state, "y", "y")
    return frames.mean((rate + advection - frames.params["nu"] * laplacian).square())


if __name__ == "__main__":
    for weight in (0, 5):
        run = opmix.launch(
            "recipe=imooe",
            "size=smoke",
            "cluster=local",
            "data.only=[burgers]",
            "train.steps=150",
            "train.noise=0",
            "evaluate.max_steps=2",  # as far ahead as it trains
            "evaluate.splits=[id]",
            "+objective.terms.physics._target_=physics_loss.residual",
            f"+objective.terms.physics.weight={weight}",
            "+evaluate.metrics.residual._target_=physics_loss.residual",
        )
        scores = run.metrics["families"]["burgers"]["id"]
        print(f"weight {weight}: VRMSE {scores['vrmse']:.4f}, residual {scores['metrics']['residual']:.4f}")
