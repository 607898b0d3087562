import base64
from xml.etree import ElementTree

import numpy as np
import pytest

from otdist.tables.distributions import Distribution
from otdist_pipelines.report.charts import chart
from otdist_pipelines.report.distributions import panel


def test_rare_levels_are_pooled_and_nothing_is_lost():
    levels = tuple("abcdefghijkl")
    population = Distribution("letter", "category", np.array([10] * 12 + [20, 60]), levels)
    sample = Distribution("letter", "category", np.array([1] * 12 + [8, 0]), levels)
    drawn = panel(population, sample)
    assert [bar.label for bar in drawn.bars] == [*"abcdefgh", "(other)", "(missing)"]
    assert (drawn.bars[-2].population, drawn.bars[-2].sample) == pytest.approx((0.3, 0.6))
    assert drawn.difference == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("counts", "ticks", "bars"),
    [([0, 5, 0, 5, 0, 2], ("0", "30"), 3), ([1, 5, 0, 5, 1, 0], ("under 0", "30 and over"), 5)],
)
def test_a_histograms_axis_says_where_its_bars_end(counts, ticks, bars):
    column = Distribution("age", "number", np.array(counts), edges=np.array([0.0, 10, 20, 30]))
    drawn = panel(column, column)
    assert (drawn.ticks, len(drawn.bars), bool(drawn.missing)) == (ticks, bars, counts[-1] > 0)


def test_a_chart_takes_dollar_signs_literally():
    assert chart(lambda axes: axes.set_title(r"$\frac{$"), height=1).startswith("data:image/svg+xml")


def test_a_control_character_in_a_name_leaves_a_plot_well_formed():
    url = chart(lambda axes: axes.set_xlabel("in\x01come"), 2)
    assert "in\N{REPLACEMENT CHARACTER}come" in "".join(
        ElementTree.fromstring(base64.b64decode(url.partition(",")[2])).itertext()
    )
