from dataclasses import replace

import numpy as np
import pytest

from cloud_trainer.evaluation.report import to_json
from cloud_trainer.studies import run_studies


def get_modification_times(cache_directory):
    return {path: path.stat().st_mtime_ns for path in cache_directory.rglob("*") if path.is_file()}


def test_an_interrupted_study_resumes_to_the_same_report(small_context, tmp_path):
    def interrupt(task, done, _total):
        if (task, done) == ("baselines", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_studies(["baselines"], replace(small_context, cache_directory=tmp_path, on_progress=interrupt))
    finished = get_modification_times(tmp_path)
    resumed = run_studies(["baselines"], replace(small_context, cache_directory=tmp_path))

    assert finished
    assert finished.items() < get_modification_times(tmp_path).items()
    assert to_json(resumed) == to_json(run_studies(["baselines"], small_context))


def test_a_corrupt_step_is_computed_again(small_context):
    small_context.get_or_compute("step", lambda: {"value": np.array([1])})
    assert small_context.get_or_compute("step", lambda: {"value": np.array([2])})["value"] == 1
    path = small_context.get_cache_path("step").with_suffix(".safetensors")
    path.write_bytes(path.read_bytes()[:-3])
    assert small_context.get_or_compute("step", lambda: {"value": np.array([3])})["value"] == 3


def test_steps_are_not_reused_after_a_label_changes(small_context, small_corpus):
    first, *rest = small_corpus.clips
    edited = replace(small_corpus, clips=(replace(first, labels=(0.1, 0.2, 0.3)), *rest))
    assert replace(small_context).get_cache_path("step") == small_context.get_cache_path("step")
    assert replace(small_context, corpora=[edited]).get_cache_path("step") != small_context.get_cache_path("step")
