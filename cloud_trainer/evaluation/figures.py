"""The plots of an evaluation."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Final

import numpy as np

from cloud_trainer.evaluation.controls import ENROLMENT_DURATIONS_S
from cloud_trainer.evaluation.evaluator import ProfileSet
from cloud_trainer.evaluation.harness import Outcome
from cloud_trainer.evaluation.report import Figure, Plot, Series
from cloud_trainer.evaluation.statistics import Accuracy, compute_speaker_ccc, group_by
from edge_sdk.model import Profile
from edge_sdk.types import SCALES

_MAX_PROFILE_PLOTS: Final = 6


def plot_speaker_gains(outcomes: Sequence[Outcome]) -> Figure:
    series: dict[str, list[Series]] = {scale: [] for scale in SCALES}
    for corpus, group in group_by(outcomes, lambda outcome: outcome.speaker.corpus).items():
        speakers = group_by(group, lambda outcome: outcome.speaker.name)
        by_scale = np.transpose([compute_speaker_ccc(each) for each in speakers.values()])
        for scale, (personal, base) in zip(SCALES, by_scale, strict=True):
            if not np.isnan(personal).all():
                series[scale].append(Series(corpus, base.tolist(), personal.tolist(), names=list(speakers)))
    plots = [Plot(scale, "base CCC", "personal CCC", each, guide_slope=1) for scale, each in series.items() if each]
    return Figure("speakers", "Base and personal CCC of each speaker", plots, note="Speakers above the line gained.")


def plot_enrolment_duration(systems: Mapping[str, Mapping[str, Accuracy]], corpora: Sequence[str]) -> Figure:
    """Plot the gain against the enrolled seconds. `systems` maps a control and a corpus to its accuracy."""
    controls = [systems[name] for name in ENROLMENT_DURATIONS_S if name in systems]
    curves = {corpus: [control[corpus] for control in controls if corpus in control] for corpus in corpora}
    plots = []
    for index, scale in enumerate(SCALES):
        series = [
            Series(corpus, [point.enrolled_s for point in points], [point.gain[index] for point in points])
            for corpus, points in curves.items()
            if points and not np.isnan(points[0].gain[index].value)
        ]
        if series:
            plots.append(Plot(scale, "seconds of speech enrolled", "gain in CCC", series, guide_slope=0))
    note = "Seconds are the mean over speakers. A line ends at the longest duration that one of its speakers reached."
    return Figure("enrolment_time", "Gain against enrolment duration", plots, note=note)


def plot_profiles(rounds: Mapping[str, ProfileSet]) -> Figure:
    def get_points(profiles: Sequence[Profile]) -> list[list[float]]:
        return [[float(profile.mean[axis]) for profile in profiles] for axis in (0, 1)]

    plots = []
    for name, (bank, test) in islice(rounds.items(), _MAX_PROFILE_PLOTS):
        series = [Series("bank", *get_points(bank), background=True)]
        for corpus, speakers in group_by(test, lambda speaker: speaker.corpus).items():
            points = get_points([test[speaker] for speaker in speakers])
            series.append(Series(corpus, *points, names=[speaker.name for speaker in speakers]))
        plots.append(Plot(name, "first component", "second component", series))
    note = f"The mean of each profile. Each bundle has its own space, and at most {_MAX_PROFILE_PLOTS} are plotted."
    return Figure("space", "Speakers in the common space", plots, note=note)
