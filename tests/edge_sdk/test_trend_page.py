import re
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from edge_sdk import Mean, Summary
from edge_sdk.trend_page import render_trend_page


def render_page(valences, *, margin=0.1, name="Ann"):
    constant = Mean(0.0, -0.1, 0.1)
    summary = Summary(
        seconds=600, segments=200, valence=constant, arousal=constant, dominance=None, shares={"neutral": 1}
    )
    trend = {
        date(2026, 3, 2) + timedelta(days=index): replace(summary, valence=Mean(mean, mean - margin, mean + margin))
        for index, mean in enumerate(valences)
    }
    return render_trend_page(trend, by="day", name=name)


def test_only_a_significant_shift_is_called_a_change():
    rng = np.random.default_rng(0)
    assert np.mean([render_page(rng.normal(0, 0.1, 30)).count("No clear change") == 2 for _ in range(60)]) >= 0.9
    page = render_page(rng.normal([0.1] * 23 + [-0.3] * 7, 0.1))
    assert "Sounded <b>more negative</b>" in page
    assert (page.count("<circle"), "Assertiveness" in page) == (60, False)
    assert "at least four days" in render_page([0.1])


@pytest.mark.parametrize(("margin", "is_uncertain"), [(0.1, False), (0.6, True)])
def test_a_swing_that_returns_is_reported(margin, is_uncertain):
    page = render_page([0.8, 0.5, -0.2, -0.1, 0.4, 0.7], margin=margin)
    assert "Varied widely</b>, between +0.8 (2 Mar 2026) and -0.2 (4 Mar 2026)" in page
    assert (page.count("No clear change"), "too little speech" in page) == (1, is_uncertain)  # arousal is constant


def test_the_page_is_self_contained_and_escapes_the_name():
    page = render_page([0.1, 0.2], name="<script>$rows</script>")
    assert "&lt;script&gt;$rows" in page
    assert not re.search(r"<script|src=|href=|url\(|https?:", page)
