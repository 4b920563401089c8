"""From corpora to an encoder: the VAD, the teacher, its cached targets, the student, and export."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor

from cloud_trainer.corpora import Clip, Corpus, ManifestError
from cloud_trainer.corpora.emotions import EMOTION_LABELS, get_emotion_label
from cloud_trainer.corpora.metadata import read_directory_metadata
from cloud_trainer.encoder.dataset import NO_EMOTION, TrainingSet, Utterance
from cloud_trainer.encoder.distillation import Distiller, sample_batch, train_speech_classifier
from cloud_trainer.encoder.noise import NoiseCorpus, normalize_to_half
from cloud_trainer.encoder.pretrained import Backbone, Weights
from cloud_trainer.encoder.recipe import CHECKPOINTS, STUDENT_BACKBONE, Schedule, load_weights
from cloud_trainer.encoder.spectra import compute_log_mel
from cloud_trainer.encoder.stage import RunContext, Stage, run_stage
from cloud_trainer.encoder.student import CompactTrunk, Student, WhisperTrunk
from cloud_trainer.encoder.targets import Targets, compute_targets
from cloud_trainer.encoder.teacher import W2V_BERT, WHISPER, Teacher, TeacherTrainer, average_outputs, get_crop_count
from cloud_trainer.encoder.vad import SceneSampler, train_vad
from cloud_trainer.encoder.validation import ValidationSet
from cloud_trainer.pool import Pool
from cloud_trainer.progress import ProgressCallback, ignore_progress
from cloud_trainer.training.labels import compute_harmonized_labels
from cloud_trainer.training.loop import fork_seeded_rng
from cloud_trainer.training.pipeline import select_held_out_speakers
from cloud_trainer.training.recipe import Recipe
from edge_sdk.audio import find_recordings, read
from edge_sdk.model import Attribution
from edge_sdk.model.front_end import VAD_FILE
from edge_sdk.model.manifest import FORMAT_1_VAD_OPTIONS
from edge_sdk.runtime import Session
from edge_sdk.types import SAMPLE_RATE
from edge_sdk.vad import VadModel, VadOptions, find_speech
from export.encoder import DEFAULT_ENCODER, Encoder
from export.network import build_network_graph
from export.pretrained import SILERO_SHA256, build_silero_vad

_MIN_UTTERANCE_SAMPLES: Final = 3 * SAMPLE_RATE // 10
_UTTERANCES_PER_NON_SPEECH_CLIP: Final = 5
_CLIPS_PER_MUSIC_CLIP: Final = 125
_VALIDATION_COUNT: Final = 8


def train_encoder(
    rated: Sequence[Corpus],
    everyday: Sequence[Corpus],
    sounds_directory: Path,
    *,
    work_directory: Path,
    pool: Pool,
    schedule: Schedule,
    development: Sequence[Corpus] = (),
    load_weights: Callable[[str], Weights] = load_weights,
    seed: int = 0,
    device: str = "cpu",
    report_progress: ProgressCallback = ignore_progress,
    report_accuracy: Callable[[str], None] = print,
) -> Encoder:
    """Train a VAD and an encoder. With the same arguments, a second call resumes from `work_directory`.

    Clips with split=test are excluded, and so are the speakers whom `train_bundle` holds out with the same `seed`.
    Those speakers and `development` are only measured, and the correlations go to `report_accuracy`.
    """
    all_clips = [clip for corpus in (*rated, *everyday) for clip in corpus.clips]
    if not (clips := [clip for clip in all_clips if clip.split != "test"]):
        raise ManifestError(f"no training clips: all {len(all_clips):,} rows of the manifests have split=test")
    held_out = select_held_out_speakers(clips, fraction=Recipe.held_out_share, seed=seed)
    validation_clips = [clip for clip in clips if clip.speaker in held_out and np.isfinite(clip.labels).any()]
    validation_clips += [clip for corpus in development for clip in corpus.clips]
    clips = [clip for clip in clips if clip.speaker not in held_out]
    paths = {kind: _find_sounds(sounds_directory / kind) for kind in ("events", "ambience", "rooms")}
    recordings, rng = {kind: [read(path) for path in paths[kind]] for kind in paths}, np.random.default_rng(seed)
    noise = NoiseCorpus(**recordings, music_count=len(clips) // _CLIPS_PER_MUSIC_CLIP + 1, rng=rng)
    audio_versions = [clip.file.stat().st_mtime_ns for clip in clips]
    context = RunContext(work_directory, seed, report_progress).derive(seed, repr(clips), audio_versions, paths)
    target = torch.device(device)

    with fork_seeded_rng(seed), threadpool_limits(pool.workers, "openmp"):
        vad = Encoder.load(DEFAULT_ENCODER).bundled_files[VAD_FILE]
        if schedule.detector_steps:
            silero = VadModel(Session(build_silero_vad()), replace(FORMAT_1_VAD_OPTIONS, remove_dc_offset=True))
            sampler = SceneSampler(clips, noise, paths["ambience"], paths["rooms"], silero)
            vad = train_vad(sampler, steps=schedule.detector_steps, device=target, context=context)
        utterances = _load_utterances(clips, compute_harmonized_labels(clips).tolist(), pool, report_progress)
        if not any(np.isfinite(utterance.labels).any() for utterance in utterances):
            raise ManifestError(f"no training labels: none of the {len(clips):,} clips has both ratings and speech")
        non_speech = [noise.sample_non_speech_clip(rng) for _ in utterances[::_UTTERANCES_PER_NON_SPEECH_CLIP]]
        data = TrainingSet(utterances, non_speech, noise.create_channel(target))
        validation_labels = [clip.labels for clip in validation_clips]
        validation = ValidationSet(_load_utterances(validation_clips, validation_labels, pool), target)

        def validate(name: str, model: Callable[[Tensor], Tensor]) -> None:
            for corpus, correlations in validation.compute_correlations(model).items():
                report_accuracy(f"{name}: r on {corpus} is {' / '.join(f'{r:.3f}' for r in correlations)}")

        teacher_design = repr(schedule.emotion_heads), schedule.speaker_depth
        context = context.derive(teacher_design, schedule.tuning_steps, schedule.seconds_per_step)
        targets = _train_teacher_and_label(data, schedule, load_weights, validate, context)
        context = context.derive(schedule.student, schedule.labelling_cycles)
        student = _train_student(data, targets, schedule, load_weights, validate, context)

    sounds = read_directory_metadata(sounds_directory)
    attributions = [Attribution(corpus.name, corpus.licence, corpus.credit) for corpus in (*rated, *everyday)]
    used = [W2V_BERT, WHISPER] + [STUDENT_BACKBONE] * (schedule.student == "whisper")
    return Encoder.from_graphs(
        vad=vad,
        network=build_network_graph(student.cpu()),
        attributions=(*attributions, Attribution("sounds", sounds.licence, sounds.credit)),
        vad_options=VadOptions(),
        sources={"silero-vad": SILERO_SHA256} | {CHECKPOINTS[key].repository: CHECKPOINTS[key].sha256 for key in used},
    )


type _Validate = Callable[[str, Callable[[Tensor], Tensor]], None]


def _train_teacher_and_label(
    data: TrainingSet,
    schedule: Schedule,
    load_weights: Callable[[str], Weights],
    validate: _Validate,
    context: RunContext,
) -> dict[int, Targets]:
    backbones = {name: Backbone(load_weights(name)).to(data.device) for name in (W2V_BERT, WHISPER)}
    trainer = TeacherTrainer(backbones, data, schedule.tuning_steps, 2 / 9 * schedule.seconds_per_step, context)
    configs = enumerate(schedule.emotion_heads, 1)
    emotion_heads = [trainer.train_emotion_head(config, f"Teacher {number}") for number, config in configs]
    teacher = Teacher(backbones, emotion_heads, trainer.train_speaker_head(schedule.speaker_depth))
    validate("Teacher", lambda power: average_outputs(teacher.predict(power)[0]))
    cycle_count, seconds = schedule.labelling_cycles, 8 / 9 * schedule.seconds_per_step
    return compute_targets(teacher, data, cycle_count=cycle_count, seconds_per_batch=seconds, context=context)


def _train_student(
    data: TrainingSet,
    targets: dict[int, Targets],
    schedule: Schedule,
    load_weights: Callable[[str], Weights],
    validate: _Validate,
    context: RunContext,
) -> Student:
    stage, seconds = Stage("Distillation", schedule.distilling_steps, warmup_steps=150), schedule.seconds_per_step
    context.seed_step(stage.name)
    if schedule.student == "compact":
        student, learning_rate, weight_decay = Student(CompactTrunk()), 2.5e-3, 0.1
    else:
        crops = data.sample_speech(get_crop_count(seconds / 2, 320), 320, labelled_fraction=0.5, strength=0)
        mel = compute_log_mel(data.render_power(crops, 320, augmented_fraction=0.5))
        student, learning_rate, weight_decay = Student(WhisperTrunk(load_weights(STUDENT_BACKBONE), mel)), 7e-4, 0.05
    distiller = Distiller(student, data.speaker_class_count).to(data.device)

    def report_and_validate(task: str, completed: int, total: int) -> None:
        context.report_progress(task, completed, total)
        if completed % -(-total // _VALIDATION_COUNT) == 0 or completed == total:
            validate(f"Student at step {completed}", lambda power: student.encode(compute_log_mel(power)).features)

    run_stage(
        stage,
        distiller,
        distiller.create_optimizers(learning_rate, weight_decay),
        lambda step: distiller(sample_batch(data, targets, step, seconds)),
        replace(context, report_progress=report_and_validate),
    )
    context = context.derive(schedule.distilling_steps)
    train_speech_classifier(student, data, steps=schedule.gate_steps, seconds_per_step=seconds, context=context)
    return student


def _find_sounds(directory: Path) -> list[str]:
    if (files := find_recordings(directory)) == [directory]:
        raise ManifestError(f"{directory} has no recordings: --sounds needs the directories events, ambience and rooms")
    return [str(file) for file in files]


def _load_utterances(
    clips: Sequence[Clip],
    labels: Sequence[Sequence[float]],
    pool: Pool,
    report_progress: ProgressCallback = ignore_progress,
) -> list[Utterance]:
    """Return the speech that the packaged VAD finds in each clip. Clips with less than 0.3 s of it are skipped."""
    vad, utterances = Encoder.load(DEFAULT_ENCODER).load_front_end().vad, {}
    results = pool.map(lambda index: _read_speech(vad, clips[index]), range(len(clips)))
    for completed, (index, samples) in enumerate(results, 1):
        if len(samples) >= _MIN_UTTERANCE_SAMPLES:
            clip = clips[index]
            emotion = EMOTION_LABELS.index(label) if (label := get_emotion_label(clip)) else NO_EMOTION
            utterances[index] = Utterance(samples, clip.corpus, clip.speaker, emotion, labels[index])
        report_progress("Decoding", completed, len(clips))
    return [utterances[index] for index in sorted(utterances)]


def _read_speech(vad: VadModel, clip: Clip) -> NDArray[np.float16]:
    segments = [speech.samples for speech in find_speech(vad, [read(clip.file, start_s=clip.start, end_s=clip.end)])]
    return normalize_to_half(np.concatenate(segments)) if segments else np.zeros(0, np.float16)
