"""Computes the test vectors: the Python SDK's results, which every SDK must reproduce. See docs/porting.md."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from tempfile import TemporaryDirectory
from typing import Any, Final

import numpy as np

from edge_sdk import Recognizer, Segment, User, summarise
from edge_sdk.audio import read
from edge_sdk.errors import EnrolmentError
from edge_sdk.model import MIN_SEGMENTS, DeviceModel, compute_profile
from edge_sdk.speaker_changes import find_speaker_changes
from edge_sdk.types import SAMPLE_RATE, SCALES, Floats
from edge_sdk.user.enrolment import count_window_segments
from edge_sdk.user.speaker_verification import SpeakerCentroid, pool_linked_embeddings
from edge_sdk.vad import FRAME_SAMPLES, VadStream

type Json = dict[str, Any]

_DECIMALS: Final = 5
_VAD_FRAMES: Final = 32
_TONES: Final = (8_000, 1_000), (22_050, 440), (44_100, 6_500), (48_000, 3_000), (48_000, 9_000)
"""Pairs of a sample rate and a tone's frequency. The last tone is in the resampler's stopband."""
_CORRECTIONS: Final[list[tuple[int, Json]]] = [
    (0, {"valence": -0.8}),
    (1, {"valence": 0.9, "arousal": -0.5, "dominance": 0.2}),
    (2, {"emotion": "sad"}),
    (0, {"arousal": 0.7}),
    (3, {"emotion": "angry", "dominance": -1}),
]
_CALLS: Final[list[Json]] = [
    {"call": "predict", "recording": "edge-cases.flac"},
    {"call": "score", "recording": "speech.flac"},
    {"call": "clear_history"},
    {"call": "predict", "recording": "other-voice.flac", "at": "2027-01-02T12:00"},
    {"call": "enroll", "recording": "speech.flac", "vouch": True},
    {"call": "enroll", "recording": "speech.flac"},
    {"call": "enroll", "recording": "copy.flac"},
    {"call": "enroll", "recording": "other-voice.flac"},
    {"call": "predict", "recording": "other-voice.flac", "at": "2027-01-02T12:00"},
    {"call": "predict", "recording": "speech.flac", "at": "2027-01-05T12:00"},
    {"call": "predict", "recording": "speech.flac", "at": "2027-01-03T23:59:45"},
    {"call": "predict", "recording": "copy.flac", "at": "2027-01-06T12:00"},
    {"call": "trend", "by": "day"},
    {"call": "trend", "by": "week"},
    {"call": "attribute_segments", "recording": "other-voice.flac", "is_user": True},
    {"call": "trend", "by": "day"},
    {"call": "remove_segments", "recording": "other-voice.flac"},
    {"call": "status"},
    {"call": "enroll", "recording": "other-voice.flac", "vouch": True},
    {"call": "status"},
    {"call": "reset_enrolment"},
    {"call": "status"},
]
_TURNS: Final = [(12.0, 20.0, "A"), (0.0, 3.0, "A"), (3.0, 8.0, "B"), (7.0, 10.0, "C"), (20.0, 26.0, "A")]
_CROSSTALK: Final[list[Json]] = [
    {"gain_db": -12, "delay_samples": 0, "one_way": False},
    {"gain_db": -15, "delay_samples": 2_400, "one_way": True},
    {"gain_db": 0, "delay_samples": 0, "one_way": False},
]


def compute_vectors(model: DeviceModel, recordings: Mapping[str, bytes]) -> Json:
    """Return the content of vectors.json for the `recordings` of `make_recordings`."""
    recognizer, speech = Recognizer(model), read(recordings["speech.flac"])
    segments = recognizer.predict(recordings["speech.flac"])
    if len(segments) < MIN_SEGMENTS:
        raise EnrolmentError(f"a profile needs {MIN_SEGMENTS} segments of speech, and the audio has {len(segments)}")
    frames = np.trim_zeros(speech, "f")[: _VAD_FRAMES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    inputs = [{"seconds": segment.seconds, "features": _round_json(segment.features)} for segment in segments]
    with TemporaryDirectory() as directory:
        user = recognizer.user(directory, history=True)
        calls = [call | {"gives": _run_call(user, call, recordings)} for call in _CALLS]
    labelled = recognizer.predict(recordings["speech.flac"], turns=_TURNS)
    far_speech = read(recordings["other-voice.flac"])
    vectors = {
        "bundle_id": model.manifest.bundle_id,
        "resampling": [_resample_tone(sample_rate, frequency_hz) for sample_rate, frequency_hz in _TONES],
        "probabilities": VadStream(model.front_end.vad)(frames),
        "segments": inputs,
        **compute_feature_vectors(model, inputs),
        "voice": _compute_centroid_vectors(model),
        "pooling": _compute_pooling_vectors(model),
        "window": _compute_window_vectors(),
        "speaker_changes": _compute_speaker_change_vectors(model),
        "turns": {"turns": _TURNS, "gives": _select_fields(labelled, "start", "end", "speaker")},
        "crosstalk": [case | _segment_two_channels(recognizer, speech, far_speech, **case) for case in _CROSSTALK],
        "calls": calls,
    }
    rounded: Json = _round_json(vectors)
    return rounded


def compute_feature_vectors(model: DeviceModel, inputs: list[Json]) -> Json:
    """Return the vectors that follow from the features in `inputs`. They involve no quantized arithmetic."""
    features = np.array([entry["features"] for entry in inputs], np.float32)
    seconds = [entry["seconds"] for entry in inputs]
    unscored: Json = dict.fromkeys((*SCALES, "probabilities", "is_user", "channel", "voice"))
    unscored |= {"scored_by": "base", "warnings": (), "encoder_id": model.manifest.encoder_id}
    segments = [Segment(0, s, seconds=s, features=row, **unscored) for row, s in zip(features, seconds, strict=True)]
    fields = *SCALES, "emotion", "probabilities"
    with TemporaryDirectory() as directory:
        user = Recognizer(model).user(directory)

        def rescore_segments() -> list[Segment]:
            return [scored for segment in segments if (scored := user.pool([segment]))]

        uncorrected, corrections = rescore_segments(), []
        for index, values in _CORRECTIONS:
            user.correct(segments[index], **values)
            corrections.append(
                {"segment": index, "values": values, "gives": _select_fields(rescore_segments(), *fields)}
            )
    coordinates = _round_json(model.projection.project(features).coordinates)
    profile = compute_profile(model.projection, np.array(coordinates), np.array(seconds))
    return {
        "answers": _select_fields(uncorrected, *fields),
        "summary": summarise(uncorrected).to_dict(),
        "corrections": corrections,
        "profile": {"coordinates": coordinates, "bytes": profile.to_bytes().hex()},
    }


def format_vectors(vectors: Json) -> bytes:
    """Return JSON with one line per key, and one per entry of a list of objects, so that diffs are readable."""

    def format_value(value: object) -> str:
        if isinstance(value, list) and isinstance(value[0], dict):
            return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        return json.dumps(value)

    return (
        "{\n" + ",\n".join(f'  "{key}": {format_value(value)}' for key, value in vectors.items()) + "\n}\n"
    ).encode()


def _run_call(user: User, call: Json, recordings: Mapping[str, bytes]) -> object:
    audio = recordings.get(call.get("recording", ""), b"")
    match call["call"]:
        case "predict" | "score":
            at = datetime.fromisoformat(call["at"]) if "at" in call else None
            segments = user.predict(audio, at=at) if call["call"] == "predict" else filter(None, [user.score(audio)])
            return _select_fields(segments, "start", "end", "seconds", "is_user", "warnings", *SCALES)
        case "enroll":
            progress = user.enroll(audio, vouch=call.get("vouch", False))
            reasons = [skipped.reason for skipped in progress.skipped]
            return {"seconds": progress.seconds, "segments": progress.segments, "reasons": reasons}
        case "trend":
            summaries = {str(day): summary.to_dict() for day, summary in user.trend(by=call["by"]).items()}
            keys = "seconds", "excluded_seconds", "segments", *SCALES
            return {day: {key: summary[key] for key in keys} for day, summary in summaries.items()}
        case "status":
            return _select_fields([user.status()], "voice_known", "history", "excluded_seconds", "new_segments")[0]
        case "attribute_segments":
            user.attribute_segments(Recognizer(user.model).predict(audio), is_user=call["is_user"])
            return None
        case "remove_segments":
            return user.remove_segments(Recognizer(user.model).predict(audio))
    return getattr(user, call["call"])()


def _select_fields(objects: Iterable[object], *names: str) -> list[Json]:
    return [{name: getattr(each, name) for name in names} for each in objects]


def _resample_tone(sample_rate: int, frequency_hz: int) -> Json:
    tone = np.sin(2 * np.pi * frequency_hz * np.arange(sample_rate // 10) / sample_rate)
    samples = read(tone, sample_rate=sample_rate)
    result = {"length": len(samples), "samples_from_800": samples[800:832]}
    return {"sample_rate": sample_rate, "hertz": frequency_hz, **result}


def _segment_two_channels(
    recognizer: Recognizer, near_speech: Floats, far_speech: Floats, gain_db: float, delay_samples: int, one_way: bool
) -> Json:
    """Segment a call: 6 s of `near_speech` on channel 0, `far_speech` on channel 1, then 6 s more of `near_speech`.

    Channel 1 leaks into channel 0 with this gain and delay, and unless `one_way` also the reverse.
    """
    turn_samples = 6 * SAMPLE_RATE
    near = np.insert(near_speech[: 2 * turn_samples], turn_samples, np.zeros_like(far_speech))
    samples = np.stack([near, np.pad(far_speech, turn_samples)], axis=1)
    leakage = np.pad(samples[:, ::-1], [(delay_samples, 0), (0, 0)])[: len(samples)] * 10 ** (gain_db / 20)
    samples += leakage * [1, not one_way]
    stream = recognizer.stream(sample_rate=SAMPLE_RATE, channels=2)
    chunks = np.split(samples, range(SAMPLE_RATE // 10, len(samples), SAMPLE_RATE // 10))
    results = {
        "default": recognizer.predict(samples, sample_rate=SAMPLE_RATE),
        "each": recognizer.predict(samples, sample_rate=SAMPLE_RATE, channel="each"),
        "stream": [segment for chunk in chunks for segment in stream.push(chunk)] + stream.flush(),
    }
    return {name: _select_fields(segments, "channel", "start", "end") for name, segments in results.items()}


def _make_embeddings(degrees: Any) -> Floats:
    """Return two-dimensional unit vectors at the angles `degrees`."""
    radians = np.radians(degrees)
    return np.stack([np.cos(radians), np.sin(radians)], axis=-1).astype(np.float32)


def _compute_centroid_vectors(model: DeviceModel) -> list[Json]:
    """Add embeddings to a centroid. After each, count the whole degrees at which segments of three durations verify."""
    centroid, steps = SpeakerCentroid(model.manifest.speaker_verification), []
    probes = _make_embeddings(np.arange(-179.5, 180))
    for degrees, seconds in (0, 3.0), (40, 2.0), (-20, 9.5), (10, 300.0), (80, 100.0):
        centroid = centroid.add(_make_embeddings(degrees), seconds)
        results = {
            str(duration_s): [centroid.verify(probe, duration_s) for probe in probes] for duration_s in (0.5, 2, 9)
        }
        counts = {key: None if None in verified else verified.count(True) for key, verified in results.items()}
        steps.append({"degrees": degrees, "seconds": seconds, "mean": centroid.mean, "matching_degrees": counts})
    return steps


def _compute_pooling_vectors(model: DeviceModel) -> Json:
    rng = np.random.default_rng(0)
    degrees, seconds, tracks = rng.integers(0, 150, 24), rng.integers(1, 12, 24) / 2, np.arange(24) // 18
    embeddings, total_seconds = pool_linked_embeddings(
        _make_embeddings(degrees), seconds.astype(np.float32), tracks, model.manifest.speaker_verification
    )
    inputs = {"degrees": degrees, "seconds": seconds, "tracks": tracks}
    return inputs | {"embeddings": embeddings, "total_seconds": total_seconds}


def _compute_window_vectors() -> Json:
    """Extend a rolling enrolment past its target, and count its segments after each step."""
    durations_s = [0.5, 1, 2, 3, *[9.5] * 20, 10, 0.5, 8, 10, 1]
    counts = [count_window_segments(durations_s[:end]) for end in range(1, len(durations_s) + 1)]
    return {"seconds": durations_s, "segments": counts}


def _compute_speaker_change_vectors(model: DeviceModel) -> list[Json]:
    """Detect changes in noisy frame embeddings with one, two and three turns."""
    rng, config, cases = np.random.default_rng(0), model.manifest.diarization, []
    for angles, step_counts in ([0], [50]), ([0, 110], [22, 31]), ([0, 120, 10], [25, 34, 19]):
        degrees = np.repeat(angles, step_counts) + rng.integers(-25, 26, sum(step_counts))
        amplitudes = np.ones(len(degrees))
        amplitudes[step_counts[0] - 3] = 0.01  # a pause, which attracts the change
        samples = np.outer(amplitudes, np.resize([1, -1], 1280)).ravel().astype(np.float32)
        changes = find_speaker_changes(samples, _make_embeddings(degrees), config)
        cases.append({"degrees": degrees, "amplitudes": amplitudes, "change_samples": changes})
    return cases


def _round_json(value: object) -> Any:
    text = json.dumps(value, default=lambda array: array.tolist())
    return json.loads(text, parse_float=lambda digits: round(float(digits), _DECIMALS))
