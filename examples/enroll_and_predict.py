"""The whole loop: load the model, enrol a speaker, personalize, then score held-out speech.

With no arguments it uses the packaged model, an embedded server and a synthetic sample voice.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import rich.box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from speakers import Speaker, Utterance, load_corpus_speakers, read_recordings, split_recordings

from cloud_trainer.cli.manifest_options import scale_option
from cloud_trainer.metrics import compute_ccc
from edge_sdk import CloudClient, Recognizer, Segment, User, VoicekinError, summarise
from edge_sdk.types import SAMPLE_RATE, SCALES

SAMPLE_VOICE = Path(__file__).with_name("sample_voice.ogg")
MAX_TABLE_ROWS = 16  # sampled at even intervals

Result = tuple[Utterance, Segment, Segment]
"""An utterance, with its base and its personal scores."""

console = Console(markup=False, emoji=False, highlight=False)


def personalize_and_score(recognizer: Recognizer, user: User, cloud: CloudClient, speaker: Speaker) -> list[Result]:
    # 1. Enrol, on the device. Only speech counts, up to 200 s, and no labels are needed.
    with Progress(console=console) as bar:
        task = bar.add_task("Enrolling")
        progress = user.enroll(
            [utterance.samples for utterance in speaker.enrolment],
            sample_rate=SAMPLE_RATE,
            vouch=True,  # skips speaker verification, since every clip is known to be this speaker's
            on_progress=lambda update: bar.update(task, completed=update.seconds, total=update.target_seconds),
        )
    console.print(f"Enrolled {progress.seconds:.0f} of {progress.target_seconds:.0f} s of speech from {speaker.name}")

    # 2. Personalize. The device uploads feature statistics, never audio, and receives a personal ONNX head.
    head = user.personalize(cloud, early=not progress.ready)
    console.print(f"Uploaded {head.uploaded_bytes:,} bytes, and received a head of {head.head_bytes:,} bytes")
    console.print(f"Nearest training speakers: {', '.join(head.neighbours)}")

    # 3. Score, with no network. The recognizer has the base head, and the user the personal one.
    results = []
    for utterance in speaker.held_out:
        base = recognizer.score(utterance.samples, sample_rate=SAMPLE_RATE)
        personal = user.score(utterance.samples, sample_rate=SAMPLE_RATE)
        if base and personal:  # None where there is no speech
            results.append((utterance, base, personal))
    console.print(f"Scored {len(results)} of {len(speaker.held_out)} utterances that were not enrolled")
    if rejected_count := sum(personal.is_user is False for _, _, personal in results):
        console.print(f"{rejected_count} of them failed speaker verification, and were scored by the base head")
    return results


def get_scores(segment: Segment) -> list[float]:
    """Return the three scores, with NaN for a scale that the model lacks."""
    return [math.nan if score is None else score for score in (segment.valence, segment.arousal, segment.dominance)]


def print_table(title: str, rows: list[tuple[str, list[float], list[float]]]) -> None:
    columns = (Column(scale, justify="center", no_wrap=True) for scale in SCALES)
    table = Table(Column(overflow="fold"), *columns, title=f"{title}: base -> personal", box=rich.box.SIMPLE_HEAD)
    for name, base, personal in rows:
        table.add_row(name, *(f"{before:+.2f} -> {after:+.2f}" for before, after in zip(base, personal, strict=True)))
    console.print(table)


def compute_ccc_row(name: str, results: list[Result]) -> tuple[str, list[float], list[float]]:
    labels = [utterance.labels for utterance, _, _ in results]
    base = compute_ccc([get_scores(base) for _, base, _ in results], labels)
    personal = compute_ccc([get_scores(personal) for _, _, personal in results], labels)
    return name, base.tolist(), personal.tolist()


def run_speakers(
    server: str | None, load_speakers: Callable[[Recognizer], Iterable[Speaker]]
) -> dict[str, list[Result]]:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))  # an app would use a persistent directory
        if server is None:
            from cloud_trainer.service import serve  # imports torch, which a device does not have

            cloud = stack.enter_context(CloudClient(stack.enter_context(serve()).address))
            recognizer = Recognizer()
        else:
            cloud = stack.enter_context(CloudClient(server))
            recognizer = Recognizer(cloud.download_model(directory / "model"))  # it may serve a custom bundle
        return {
            speaker.name: personalize_and_score(
                recognizer, recognizer.user(directory / f"user-{index}"), cloud, speaker
            )
            for index, speaker in enumerate(load_speakers(recognizer))
        }


@click.command(help=__doc__)
@click.option("--server", metavar="HOST:PORT", help="A running `voicekin-cloud serve`.")
@click.option("--audio", metavar="PATH...", type=Path, multiple=True, help="Recordings of one voice, or directories.")
@click.argument("more_audio", metavar="", type=Path, nargs=-1)
@click.option("--manifest", metavar="FILE", type=Path, help="A corpus: enrol part A's everyday clips, score part B.")
@click.option("--speaker", metavar="NAME", help="A speaker of the manifest.  [default: the first]")
@click.option("--all-speakers", is_flag=True, help="Each speaker of the manifest in turn, with pooled figures.")
@scale_option
def main(
    server: str | None,
    audio: tuple[Path, ...],
    more_audio: tuple[Path, ...],
    manifest: Path | None,
    speaker: str | None,
    all_speakers: bool,
    scale: tuple[float, float] | None,
) -> None:
    audio += more_audio
    if (audio and manifest) or (speaker and all_speakers) or ((speaker or all_speakers or scale) and not manifest):
        raise click.ClickException("pass --audio, or --manifest with either --speaker or --all-speakers")
    try:
        if manifest:
            speakers = load_corpus_speakers(manifest, speaker, all_speakers, scale)
            results = run_speakers(server, lambda _: speakers)
        else:
            name, recordings = (
                "your recordings" if audio else "a synthetic voice",
                read_recordings(audio or [SAMPLE_VOICE]),
            )
            results = run_speakers(server, lambda recognizer: [split_recordings(name, recordings, recognizer)])
    except VoicekinError as error:
        raise click.ClickException(str(error)) from None
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}: pass --server, or pip install '.[cloud]' to embed one") from None

    pooled = [result for speaker_results in results.values() for result in speaker_results]
    if not all_speakers:
        shown = pooled[:: len(pooled) // MAX_TABLE_ROWS + 1]
        print_table(
            "Scores", [(utterance.name, get_scores(base), get_scores(personal)) for utterance, base, personal in shown]
        )
        if shares := summarise(personal for _, _, personal in pooled).shares:
            fractions = (f"{emotion} {fraction:.0%}" for emotion, fraction in shares.items() if fraction)
            console.print(f"Emotions, with the personal head: {', '.join(fractions)}")
    if manifest:
        groups = {**results, "pooled": pooled} if all_speakers else results
        print_table(
            "CCC on part B",
            [compute_ccc_row(name, speaker_results) for name, speaker_results in groups.items() if speaker_results],
        )


if __name__ == "__main__":
    main()
