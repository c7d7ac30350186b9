"""Read what a finished run left in its folder."""

import json

import opmix


def weights(run):
    return opmix.load(run).state_dict()


def scores(run):
    """Each family's scores in distribution."""
    families = json.loads((run / "metrics.json").read_text())["families"]
    return {name: splits["id"] for name, splits in families.items()}
