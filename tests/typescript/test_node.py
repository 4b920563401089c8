"""Runs the TypeScript SDK's own tests in Node."""

import json
import os
import re
from dataclasses import asdict

from edge_sdk.model.config import DiarizationConfig, KernelConfig, SpeakerVerificationConfig


def test_the_typescript_sdk_passes_its_tests(package, run_command, stub_model_directory, upgraded_stub_model_directory):
    models = {
        "VOICEKIN_TEST_MODEL": stub_model_directory,
        "VOICEKIN_TEST_UPGRADED_MODEL": upgraded_stub_model_directory,
    }
    output = run_command("node", "--test", "--test-reporter=tap", "test/index.js", cwd=package, env=os.environ | models)
    assert re.search(r"^# pass [1-9]", output, re.MULTILINE)
    assert "# SKIP" not in output


def test_both_sdks_have_the_same_defaults_for_keys_that_a_manifest_lacks(package, run_command):
    program = """
        import { parseManifest } from "./dist/model/manifest.js";
        console.log(JSON.stringify(parseManifest(Buffer.from('{"kind": "device model", "format": 2}'))));
    """
    manifest = json.loads(run_command("node", "--eval", program, cwd=package))
    assert manifest["diarization"] == asdict(DiarizationConfig())
    assert manifest["answers"].items() <= asdict(SpeakerVerificationConfig()).items()
    assert manifest["corrections"].items() <= asdict(KernelConfig()).items()
