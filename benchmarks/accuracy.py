"""A bundle's accuracy on unseen corpora after an everyday enrolment, and its robustness to rumble and gain control.

Run `VOICEKIN_CORPORA=... python -m benchmarks.accuracy [--bundle NAME|DIRECTORY] [--development]`. It needs ffmpeg, and
fails if a target is missed. `--development` uses no test data, so it is the only mode that may guide a design.
"""

import json
import subprocess
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Final

import click
import numpy as np

from benchmarks.timing import exit_if_missed, get_corpus_directory, load_corpus_clips, print_heading, print_limit_row
from cloud_trainer.bundle import Bundle
from cloud_trainer.corpora import read_manifests
from cloud_trainer.corpora.emotions import get_emotion_label
from cloud_trainer.evaluation import CONTROLS, Plan, evaluate, write_up
from cloud_trainer.evaluation.report import to_json
from cloud_trainer.evaluation.tables import MEAN
from edge_sdk import Recognizer
from edge_sdk.audio import read
from edge_sdk.model import DeviceModel
from edge_sdk.types import SAMPLE_RATE, SCALES, Floats

type Tables = Mapping[str, list[dict[str, Any]]]

MIN_CCC: Final = {"valence": 0.66, "arousal": 0.66, "dominance": 0.58}
MIN_VALENCE_GAINS: Final = {"gain": 0.03, "r_gain": 0.02}
MAX_SINGLE_EMOTION_LOSS: Final = 0.03
MIN_HAPPY_VALENCE: Final = 0.35
MAX_NEGATIVE_VALENCE: Final = -0.25
MIN_RECALL: Final = 0.5
MAX_CALIBRATION_ERROR: Final = 0.1
MIN_NEUTRAL_FRACTION: Final = 0.7
MAX_BIAS: Final = {"base": 0.15, "personal": 0.1}
MAX_STRONG_FRACTION: Final = 0.15
FORMAT_2_EER: Final = {"nemo": 0.125, "ravdess": 0.183}
"""The equal error rate of the starter of format 2, which must fall by a third."""
MAX_SCORE_SHIFT: Final = 0.1

_ABLATIONS: Final = "baseline-only", "random-neighbours", "mean-subtraction"
_SINGLE_EMOTIONS: Final = "angry", "sad", "angry-both-parts", "sad-both-parts"
_RUMBLE: Final = f"anoisesrc=c=brown:r={SAMPLE_RATE}:seed=1,lowpass=f=300"
_GAIN_CONTROL: Final = "speechnorm=e=25:r=0.001,acompressor=threshold=0.05:ratio=8:attack=5:release=80"
_CLIPS_PER_RECORDING: Final = 20


check_maximum = partial(print_limit_row, spec=".3f")
check_minimum = partial(check_maximum, is_minimum=True)


def select_rows(tables: Tables, name: str, **cells: str) -> list[dict[str, Any]]:
    return [each for each in tables.get(name, []) if cells.items() <= each.items()]


def print_agreement(tables: Tables) -> None:
    print(f"{'Valence / arousal / dominance':<36}{'CCC':<24}r")
    for system in ("base", "personal", *_ABLATIONS, *_SINGLE_EMOTIONS):
        rows = select_rows(tables, "results", system=system)
        for corpus in dict.fromkeys(each["corpus"] for each in rows):
            ccc, r = (
                " / ".join(f"{each[metric]['value']:.3f}" for each in rows if each["corpus"] == corpus)
                for metric in ("ccc", "r")
            )
            print(f"{f'{system}, {corpus}':<36}{ccc:<24}{r}")


def check_agreement(tables: Tables) -> Iterator[bool]:
    print_heading("measured", "target")
    for each in select_rows(tables, "results", system="personal", corpus=MEAN):
        scale = each["scale"]
        yield check_minimum(f"Personal CCC, {scale}", each["ccc"]["value"], MIN_CCC[scale])
        for metric, label in ("gain", "CCC"), ("r_gain", "r"):
            minimum = MIN_VALENCE_GAINS[metric] if scale == "valence" else 0
            yield check_minimum(f"Gain in {label}, {scale}", each[metric]["value"], minimum)
    for system in _SINGLE_EMOTIONS:
        gain = min(each["gain"]["value"] for each in select_rows(tables, "results", system=system, corpus=MEAN))
        yield check_minimum(f"Least gain in CCC, {system}", gain, -MAX_SINGLE_EMOTION_LOSS)


def check_emotions(tables: Tables) -> Iterator[bool]:
    for recalls in tables["words"]:
        corpus = recalls["corpus"]
        print_heading(corpus, "target")
        for emotion in "happy", "sad", "angry":
            (scores,) = select_rows(tables, "moods", corpus=corpus, emotion=emotion)
            check, limit = (
                (check_minimum, MIN_HAPPY_VALENCE) if emotion == "happy" else (check_maximum, MAX_NEGATIVE_VALENCE)
            )
            yield check(f"Mean valence, {emotion}", scores["valence personal"], limit)
            yield check_minimum(f"Recall among all emotions, {emotion}", recalls[emotion], MIN_RECALL)
        yield check_maximum("Calibration error", recalls["calibration error"], MAX_CALIBRATION_ERROR)
        (verification,) = select_rows(tables, "voices", corpus=corpus)
        yield check_maximum("Speaker EER on emotional clips", verification["EER"], FORMAT_2_EER[corpus] * 2 / 3)


def check_everyday_speech(tables: Tables) -> Iterator[bool]:
    print_heading("everyday", "target")
    (overall,) = select_rows(tables, "zero", speech="all")
    yield check_minimum("Classified as neutral", overall["called neutral"], MIN_NEUTRAL_FRACTION)
    for each in tables["zero"]:
        bias = max(abs(each["valence"]), abs(each["arousal"]))
        yield check_maximum(f"Bias, {each['system']}, {each['speech']}"[:43], bias, MAX_BIAS[each["system"]])
    strong = max(each["strong valence"] for each in select_rows(tables, "zero", system="base"))
    yield check_maximum("Valence beyond 0.5, in the worst source", strong, MAX_STRONG_FRACTION)


def run_ffmpeg(*arguments: str, samples: Floats | None = None) -> Floats:
    """Return ffmpeg's output as 16 kHz samples. `samples` are piped to it, as its input."""
    raw = "-f", "f32le", "-ar", str(SAMPLE_RATE), "-ac", "1"
    source = () if samples is None else (*raw, "-i", "-")
    command = "ffmpeg", "-loglevel", "error", *source, *arguments, *raw, "-"
    return np.frombuffer(subprocess.check_output(command, input=b"" if samples is None else samples.tobytes()), "<f4")


def degrade_recording(samples: Floats) -> dict[str, Floats]:
    rumble = run_ffmpeg("-f", "lavfi", "-i", _RUMBLE, "-t", str(len(samples) // SAMPLE_RATE + 1))[: len(samples)]
    mixtures = {snr_db: samples + rumble * samples.std() / rumble.std() * 10 ** (-snr_db / 20) for snr_db in (0, -10)}
    return {
        **{f"Rumble at {snr_db} dB SNR": mix / np.abs(mix).max() for snr_db, mix in mixtures.items()},
        "Gain control": run_ffmpeg("-af", _GAIN_CONTROL, samples=samples),
    }


def compute_mean_scores(recognizer: Recognizer, samples: Floats) -> Floats:
    segments = recognizer.predict(samples, sample_rate=SAMPLE_RATE)
    scores = [[getattr(segment, scale) for scale in SCALES] for segment in segments]
    return np.average(scores, axis=0, weights=[each.seconds for each in segments]) if segments else np.full(3, np.nan)


def check_robustness(bundle: Bundle, corpus: str) -> Iterator[bool]:
    """Each recording joins clips of one emotion. The result is the largest shift of any scale's mean score."""
    recognizer, clips = Recognizer(DeviceModel(*bundle.export_device_model())), load_corpus_clips(corpus)
    print_heading(corpus, "target")
    for emotion in "neutral", "happy", "sad", "angry":
        files = [clip.file for clip in clips if get_emotion_label(clip) == emotion]
        parts = [read(file) for file in files[:: len(files) // _CLIPS_PER_RECORDING][:_CLIPS_PER_RECORDING]]
        samples = np.concatenate([np.pad(0.03 * part / part.std(), (0, SAMPLE_RATE // 2)) for part in parts])
        clean = compute_mean_scores(recognizer, samples)
        for name, degraded in degrade_recording(samples).items():
            shift = float(np.abs(compute_mean_scores(recognizer, degraded) - clean).max())
            yield check_maximum(f"{name}, {emotion}", shift, MAX_SCORE_SHIFT)


@click.command(help=__doc__)
@click.option("--bundle", "source", metavar="NAME|DIRECTORY", help="[default: starter]")
@click.option("--development", is_flag=True, help="Use nemo and development/everyday alone.")
def main(source: str | None, development: bool) -> None:
    names, everyday = (["nemo"], "development/everyday") if development else (["nemo", "ravdess"], "everyday-test")
    bundle, plan = (
        Bundle.load(source),
        Plan(controls={n: CONTROLS[n] for n in _ABLATIONS + _SINGLE_EMOTIONS}, conditions={}),
    )
    unlabelled = read_manifests([get_corpus_directory(everyday)], rated=False)
    result = evaluate(read_manifests(list(map(get_corpus_directory, names))), bundle, plan, unlabelled=unlabelled)
    tables = json.loads(to_json(write_up(result)))["tables"]
    print_agreement(tables)
    exit_if_missed(
        [
            *check_agreement(tables),
            *check_emotions(tables),
            *check_everyday_speech(tables),
            *check_robustness(bundle, names[-1]),
        ]
    )


if __name__ == "__main__":
    main()
