"""Sweeps the manifest's thresholds on training and development data, to choose them for a model.

Run `VOICEKIN_CORPORA=... VOICEKIN_RELEASED=... python -m benchmarks.thresholds SWEEP... [--model DIRECTORY]`.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from scipy.special import log_softmax

from benchmarks.conversations import create_groups, create_pairs, encode_clips
from benchmarks.speech import compute_scored_mask, create_distortions, load_format_1
from benchmarks.timing import get_corpus_directory, load_corpus_clips, sample_clips
from edge_sdk import DEFAULT_MODEL, Recognizer
from edge_sdk.audio import find_recordings, read
from edge_sdk.model import DiarizationConfig, EncoderOutput
from edge_sdk.speaker_changes import find_speaker_changes
from edge_sdk.types import SAMPLE_RATE, SCALES
from edge_sdk.vad import find_speech


def sweep_vad(recognizer: Recognizer) -> None:
    """Print the misses and false alarms at each onset and offset threshold."""
    development, front_end = get_corpus_directory("development"), recognizer.model.front_end
    clips = [read(clip.file) for name in ("crema-d", "nemo") for clip in sample_clips(load_corpus_clips(name), 80)]
    distortions = create_distortions(get_corpus_directory("sounds") / "train" / "ambience").values()
    distorted = [distort(clip) for clip in clips for distort in distortions]
    events = [read(file) for file in find_recordings(development / "sounds")]
    conversation = np.concatenate([read(file, end_s=40) for file in find_recordings(development / "conversation")])
    reference = compute_scored_mask(load_format_1(), conversation)
    for onset, offset in (0.35, 0.2), (0.5, 0.25), (0.5, 0.35), (0.65, 0.25), (0.65, 0.35), (0.8, 0.35):
        options = replace(front_end.vad.options, onset_threshold=onset, offset_threshold=offset)
        front_end.vad = replace(front_end.vad, options=options)
        missed = np.mean([not any(find_speech(front_end.vad, [clip])) for clip in distorted])
        lost = 1 - compute_scored_mask(recognizer, conversation)[reference].mean()
        scored = np.mean([bool(recognizer.predict(event, sample_rate=SAMPLE_RATE)) for event in events])
        print(f"onset {onset}, offset {offset}: distorted clips missed {missed:.1%},", end=" ")
        print(f"conversation lost {lost:.1%}, events scored {scored:.1%}")


def sweep_agitation(recognizer: Recognizer) -> None:
    """Print the weights that detect the most anger in nEMO, at 3% false alarms on neutral, happy and sad clips."""
    clips = [clip for clip in load_corpus_clips("nemo") if clip.emotion in ("anger", "neutral", "happiness", "sadness")]
    scored = encode_clips(recognizer, clips, 900)
    scores = np.array([[getattr(segment, scale) for scale in SCALES] for _, segment in scored])
    speakers, emotions = np.array([(clip.speaker, clip.emotion) for clip, _ in scored]).T
    results = []
    for arousal, dominance, threshold in product((0, 0.25, 0.5, 1, 2), (-0.5, 0, 0.5), np.arange(0.2, 2, 0.05)):
        config = replace(recognizer.model.manifest.agitation, weights=[-1, arousal, dominance], threshold=threshold)
        is_agitated = np.zeros(len(scores), bool)
        for is_target in speakers == np.unique(speakers)[:, None]:
            is_agitated[is_target] = config.detect_agitation(
                scores[is_target], scores[is_target & (emotions == "neutral")]
            )
        if (false_alarms := is_agitated[emotions != "anger"].mean()) <= 0.03:
            results.append((is_agitated[emotions == "anger"].mean(), false_alarms, config))
    for recall, false_alarms, config in sorted(results, key=lambda result: -result[0])[:12]:
        print(
            f"weights {config.weights}, threshold {config.threshold:.2f}: recall {recall:.1%}, false {false_alarms:.1%}"
        )


def has_change(output: EncoderOutput, config: DiarizationConfig) -> bool:
    if output.speaker_frames is None:
        raise click.ClickException("the model has no voice_frames output")
    return bool(find_speaker_changes(output.speech.samples, output.speaker_frames, config))


def sweep_speaker_changes(recognizer: Recognizer) -> None:
    """Print how many pairs of nEMO clips are split at each threshold: replies should be, and monologues should not."""
    front_end = recognizer.model.front_end
    replies, monologues = (
        [
            list(front_end.encode_all([pair.samples]))
            for pair in create_pairs(recognizer, "nemo", 250, same_speaker=same)
        ]
        for same in (False, True)
    )
    for noise_s, threshold in product((0.3, 0.6, 1.0), np.arange(0.3, 0.9, 0.025)):
        config = replace(recognizer.model.manifest.diarization, change_noise_s=noise_s, change_threshold=threshold)
        detected, false_alarms = (
            np.mean([any(has_change(output, config) for output in outputs) for outputs in pairs])
            for pairs in (replies, monologues)
        )
        if detected > 0.7 and false_alarms < 0.1:
            print(f"noise {noise_s}, threshold {threshold:.3f}: replies {detected:.1%}, monologues {false_alarms:.1%}")


def sweep_identification(recognizer: Recognizer) -> None:
    """Print the errors of groups of three at each threshold, with the scale that minimizes the log loss there.

    The log loss assumes that a fifth of the speech is from guests, of other corpora and of the same one.
    """
    clips = encode_clips(recognizer, [clip for clip in load_corpus_clips("nemo") if clip.emotion != "neutral"], 600)
    clips += encode_clips(recognizer, load_corpus_clips("development/everyday", rated=False), 300)
    similarities, targets, corpora = [], [], []
    with TemporaryDirectory() as directory:
        for group in create_groups(recognizer, "nemo", Path(directory)):
            for clip, segment in clips:
                similarities.append(
                    [user._compute_similarity(segment.voice, segment.seconds) for user in group.members.values()]
                )
                targets.append([clip.speaker not in group.members, *(clip.speaker == name for name in group.members)])
                corpora.append(clip.corpus)
    is_target, is_nemo = np.array(targets), np.array(corpora) == "nemo"
    is_guest = is_target[:, 0]
    for threshold in np.arange(0.3, 0.8, 0.025):
        margins = np.pad(np.array(similarities) - threshold, ((0, 0), (1, 0)))
        is_correct = margins.argmax(axis=1) == is_target.argmax(axis=1)
        losses = {scale: -log_softmax(scale * margins, axis=1)[is_target] for scale in range(4, 41, 2)}
        loss, scale = min(
            (0.2 * each[is_guest].mean() + 0.8 * each[~is_guest].mean(), scale) for scale, each in losses.items()
        )
        print(
            f"threshold {threshold:.3f}, scale {scale}: log loss {loss:.3f},",
            f"members named {is_correct[~is_guest].mean():.1%}, guests named {1 - is_correct[~is_nemo].mean():.1%},",
            f"guests from nEMO named {1 - is_correct[is_guest & is_nemo].mean():.1%}",
        )


SWEEPS = {
    "vad": sweep_vad,
    "agitation": sweep_agitation,
    "speaker-changes": sweep_speaker_changes,
    "identification": sweep_identification,
}


@click.command(help=__doc__)
@click.argument("sweeps", nargs=-1, required=True, type=click.Choice(list(SWEEPS)))
@click.option("--model", type=Path, default=DEFAULT_MODEL)
def main(sweeps: tuple[str, ...], model: Path) -> None:
    for name in sweeps:
        SWEEPS[name](Recognizer(model))


if __name__ == "__main__":
    main()
