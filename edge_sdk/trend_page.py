"""Renders a user's trend as one HTML page of sentences, charts and a table, with no script or external resource."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from html import escape
from importlib.resources import files
from itertools import pairwise
from statistics import fmean, variance
from string import Template
from typing import Final, NamedTuple

from edge_sdk.summary import Mean, Summary, get_t_critical_value
from edge_sdk.user.trend import Period

_MIN_AXIS_LIMIT: Final = 0.5
"""The axis extends at least this far from zero, so that small variations do not look large."""
_MAX_LARGE_MARKERS: Final = 70


class _ScaleLabels(NamedTuple):
    title: str
    low: str
    high: str


_SCALE_LABELS: Final = {
    "valence": _ScaleLabels("Mood", "more negative", "more positive"),
    "arousal": _ScaleLabels("Energy", "calmer", "more energetic"),
    "dominance": _ScaleLabels("Assertiveness", "more hesitant", "more assertive"),
}
_RECENT_PERIOD_COUNTS: Final = {"day": 7, "week": 4}
_MIN_GROUP_SIZE: Final = 2
_MIN_CHANGE: Final = 0.05
_MIN_SWING: Final = 0.6
"""A range of means at least this wide is reported even if the recent and earlier periods have equal means."""


def render_trend_page(trend: Mapping[date, Summary], *, by: Period, name: str) -> str:
    """Return the HTML for a result of `User.trend` that has some of the user's speech. `name` is the speaker's."""
    excluded_s = sum(summary.excluded_seconds for summary in trend.values())
    trend = {day: summary for day, summary in trend.items() if summary.segments}
    step = timedelta(days=1 if by == "day" else 7)
    means = {scale: {day: getattr(summary, scale) for day, summary in trend.items()} for scale in _SCALE_LABELS}
    means = {scale: values for scale, values in means.items() if all(values.values())}
    sections = []
    for scale, values in means.items():
        title, low, high = _SCALE_LABELS[scale]
        chart = _render_chart(values, step=step, low=low, high=high, label=f"{title} for each {by}")
        sections.append(f"<section><h2>{title}</h2><p>{_describe_change(values, by, low, high)}</p>{chart}</section>")
    speech = _format_duration(sum(summary.seconds for summary in trend.values()))
    span = f"{_format_count(len(trend), by)} since {_format_date(min(trend))}"
    exclusion = f" Left out: {_format_duration(excluded_s)} that sounded like someone else." if excluded_s else ""
    return Template(files(__package__).joinpath("trend_page.html").read_text("utf-8")).substitute(
        name=escape(name),
        overview=f"{speech} of speech, from {span}.{exclusion}",
        period=by,
        sections="\n".join([*sections, _render_emotion_shares(list(trend.values()))]),
        headings="".join(f"<th>{text}</th>" for text in (by.title(), *(_SCALE_LABELS[s].title for s in means))),
        rows="\n".join(
            _render_row(day, trend[day], [values[day] for values in means.values()]) for day in reversed(list(trend))
        ),
    )


def _describe_change(means: Mapping[date, Mean], by: Period, low: str, high: str) -> str:
    """Describe a wide range between periods, and any shift of the latest periods relative to the earlier ones."""
    shift = _describe_shift(list(means.values()), by, low, high)
    lowest, *_, highest = sorted([*means, *means], key=lambda day: means[day].mean)
    if means[highest].mean - means[lowest].mean < _MIN_SWING:
        if len(means) < 2 * _MIN_GROUP_SIZE:
            return f"It takes at least four {by}s with speech to see a change."
        return shift or f"<b>No clear change</b> in the latest {by}s with speech."
    top, bottom = (f"{means[day].mean:+.1f} ({_format_date(day)})" for day in (highest, lowest))
    caveat = " There is too little speech to be sure." if means[highest].low <= means[lowest].high else ""
    return f"<b>Varied widely</b>, between {top} and {bottom}.{caveat} {shift}".strip()


def _describe_shift(means: Sequence[Mean], by: Period, low: str, high: str) -> str:
    """Compare the latest periods with the earlier ones by a t-test. Return "" if the difference is not significant."""
    count = min(_RECENT_PERIOD_COUNTS[by], len(means) // 2)
    if count < _MIN_GROUP_SIZE:
        return ""
    earlier, recent = ([each.mean for each in part] for part in (means[:-count], means[-count:]))
    degrees_of_freedom = len(means) - 2
    pooled_variance = sum((len(part) - 1) * variance(part) for part in (earlier, recent)) / degrees_of_freedom
    pooled_variance = max(pooled_variance, fmean(((each.high - each.low) / 4) ** 2 for each in means))
    margin = get_t_critical_value(degrees_of_freedom) * math.sqrt(pooled_variance * (1 / len(earlier) + 1 / count))
    change, latest = fmean(recent) - fmean(earlier), f"the latest {count} {by}s with speech"
    if abs(change) <= max(margin, _MIN_CHANGE):
        return ""
    return f"Sounded <b>{high if change > 0 else low}</b> than before, in {latest}."


def _render_emotion_shares(summaries: Sequence[Summary]) -> str:
    seconds: Counter[str] = Counter()
    for summary in summaries:
        seconds.update({emotion: fraction * summary.seconds for emotion, fraction in (summary.shares or {}).items()})
    if not (total := seconds.total()):
        return ""
    bars = "".join(
        f'<span>{escape(emotion)}</span><span><i style="width: {duration_s / total:.1%}"></i></span>'
        f"<span>{f'{duration_s / total:.0%}' if duration_s > total / 200 else '&lt;1%'}</span>"
        for emotion, duration_s in seconds.most_common()
        if duration_s
    )
    return (
        f'<section><h2>In a word</h2><p>How much of the speech sounded:</p><div class="shares">{bars}</div></section>'
    )


def _render_row(day: date, summary: Summary, means: Sequence[Mean]) -> str:
    cells = "".join(f"<td>{each.mean:+.2f} <small>{each.low:+.2f} to {each.high:+.2f}</small></td>" for each in means)
    return f"<tr><td>{_format_date(day)} <small>{_format_duration(summary.seconds)}</small></td>{cells}</tr>"


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return _format_count(round(seconds), "second")
    return (
        _format_count(round(seconds / 60), "minute")
        if seconds < 7_200
        else _format_count(round(seconds / 3_600), "hour")
    )


def _format_count(number: int, unit: str) -> str:
    return f"{number} {unit}{'s' * (number != 1)}"


def _format_date(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


def _render_chart(means: Mapping[date, Mean], *, step: timedelta, low: str, high: str, label: str) -> str:
    """Return an SVG with a dot and its interval for each date. `low` and `high` name the ends of the scale.

    Coordinates are percentages, so that the chart fits any width and its text keeps its size.
    """
    first, last = min(means), max(means)
    slot_count = (last - first) / step + 1
    axis_limit = max(_MIN_AXIS_LIMIT, math.ceil(10 * max(max(-each.low, each.high) for each in means.values())) / 10)

    def to_x(day: date) -> float:
        return round(100 * ((day - first) / step + 0.5) / slot_count, 2)

    def to_y(score: float) -> float:
        return round(46 - 36 * score / axis_limit, 2)

    width = min(70 / slot_count, 4)
    marks = [
        f'<rect x="{to_x(day) - width / 2:.2f}%" width="{width:.2f}%" y="{to_y(each.high)}%"'
        f' height="{to_y(each.low) - to_y(each.high):.2f}%" rx="2"/>'
        for day, each in means.items()
    ]
    marks.append(f'<line class="zero" x1="0" x2="100%" y1="{to_y(0)}%" y2="{to_y(0)}%"/>')
    marks += (
        f'<line x1="{to_x(previous)}%" y1="{to_y(means[previous].mean)}%"'
        f' x2="{to_x(day)}%" y2="{to_y(means[day].mean)}%"/>'
        for previous, day in pairwise(means)
        if day - previous == step  # no line across a period without speech
    )
    radius = 3 if slot_count <= _MAX_LARGE_MARKERS else 1
    marks += (f'<circle cx="{to_x(day)}%" cy="{to_y(each.mean)}%" r="{radius}"/>' for day, each in means.items())
    marks.append(f'<text x="0" y="7%">&uarr; {high}</text><text x="0" y="89%">&darr; {low}</text>')
    marks.append(f'<text class="date" x="0" y="99%">{_format_date(first)}</text>')
    if last != first:
        marks.append(f'<text class="date" x="100%" y="99%" text-anchor="end">{_format_date(last)}</text>')
    return f'<svg role="img" aria-label="{label}">{"".join(marks)}</svg>'
