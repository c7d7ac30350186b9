"""What a user might add to a recipe."""


def roughness(frames, power=2):
    slope = frames.derivative(frames.prediction - frames.truth, frames.domain.axis_names[0])
    return frames.mean(frames.params["rate"] * slope.abs() ** power)


def largest_error(frames):
    return (frames.prediction - frames.truth).abs().max()


def wrong_shape(frames):
    return frames.prediction.new_zeros(99)


def halving(step, steps, every=2):
    return 0.5 ** (step // every)


class Counter:
    """Counts the steps that it has seen, and stops at `limit`."""

    def __init__(self, limit=None):
        self.limit = limit
        self.seen = 0

    def __call__(self, record, model):
        self.seen += 1
        record["seen"] = self.seen
        return self.seen == self.limit

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


def named(function, **arguments):
    return {"_target_": f"{__name__}.{function.__name__}", **arguments}


def slope_error(frames):
    slopes = frames.derivative(frames.prediction, "x") - frames.derivative(frames.truth, "x")
    return frames.mean(slopes.square() + (frames.prediction - frames.truth).square())
