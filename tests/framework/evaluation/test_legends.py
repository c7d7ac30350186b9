"""No legend covers a curve, in the report's charts and in the figures of studies."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from framework.evaluation.comparison.aggregation import Column, Row, Summary
from framework.evaluation.comparison.figure import draw_summary
from framework.evaluation.reporting import figures
from framework.evaluation.reporting.curves import curves_of


def assert_legends_are_clear(figure, page):
    """Each legend lies on the `page`, and meets no panel, in which all curves lie, and no label."""
    figure.draw_without_rendering()
    legends = [panel.get_legend().get_window_extent() for panel in figure.axes if panel.get_legend()]
    others = [
        box
        for panel in figure.axes
        for box in (
            panel.bbox,
            panel.xaxis.get_tightbbox(),
            panel.yaxis.get_tightbbox(),
            panel.title.get_window_extent(),
        )
    ]
    assert legends
    for legend in legends:
        assert not any(legend.overlaps(box) for box in others + legends if box is not legend)
        assert all(page.padded(1).contains(*corner) for corner in legend.corners())


@pytest.mark.parametrize("families", [["u"], [f"a_family_with_a_long_name_{number}" for number in range(12)]])
def test_in_the_report(monkeypatch, families):
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, _, **options: saved.append((figure, options["bbox_inches"])))
    random = np.random.default_rng(0)
    records = [{"step": step, "family_loss": {name: random.random() for name in families}} for step in range(30)]
    assert len(list(figures.training_charts(curves_of(records)))) == 1
    figure, inches = saved[0]
    assert_legends_are_clear(figure, inches.transformed(figure.dpi_scale_trans))


@pytest.mark.parametrize("kind", ["lines", "id_ood"])
def test_in_a_study(kind):
    random = np.random.default_rng(0)
    columns = [Column("", split, "vrmse") for split in ("id", "ood")]
    rows = [
        Row((f"a rather long variant's name {variant}", size), family, {one: [random.random()] for one in columns})
        for family in ("heat", "waves")
        for variant in range(7)
        for size in ("small", "large")
    ]
    figure = draw_summary(Summary(("model", "size"), columns, rows), kind)
    assert_legends_are_clear(figure, figure.bbox)
