"""Draw the last frame of one `id` rollout of each family, under the solver's."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure

import framework
from data_tools import open_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data_dir", type=Path, help="with a dataset for each of the model's families")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    model = framework.load(options.model)
    figure = Figure(figsize=(1.7 * len(model.families), 3.5), dpi=90, layout="constrained")
    panels = figure.subplots(2, len(model.families), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for family, column in zip(model.families, panels.T, strict=True):
        dataset = open_dataset(options.data_dir / family, "id")
        truth, given = dataset[len(dataset) // 2], dataset.description.given_frames
        fields, steps = torch.from_numpy(truth.fields), len(truth.fields) - given
        static, forcing = (None if a is None else torch.from_numpy(a)[None] for a in (truth.static, truth.forcing))
        with torch.no_grad():
            frames = model.rollout(
                fields[None, :given], steps, family=family, params=truth.params, static=static, forcing=forcing
            )
        for panel, frame in zip(column, (fields[-1, 0], frames[0, -1, 0]), strict=True):
            panel.imshow(frame, "RdBu_r", vmin=fields[-1, 0].min(), vmax=fields[-1, 0].max(), aspect="auto")
        column[0].set_title(f"{family.replace('_', ' ')}\n{steps} frames ahead", fontsize=9)
    panels[0, 0].set_ylabel("solver")
    panels[1, 0].set_ylabel(Path(options.model).name)
    figure.savefig(options.out)


if __name__ == "__main__":
    main()
