"""The whole loop without the SDK: enrol, compute the profile, fetch a personal head over gRPC, and score.

It needs only onnxruntime, numpy and stubs generated from the proto file. Each WAV file is one utterance of at most 10 s
without surrounding silence, as 16-bit mono at 16 kHz. docs/porting.md has the commands to run it.
"""

import argparse
import hashlib
import json
import os
import wave
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # must precede the import of onnxruntime

import grpc
import numpy as np
import onnxruntime
from voicekin.v1 import voicekin_pb2, voicekin_pb2_grpc

SAMPLE_RATE, MIN_UTTERANCES, TIMEOUT_S = 16_000, 5, 60

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", type=Path, required=True, help="a device model's directory")
parser.add_argument("--server", required=True, help="HOST:PORT, with TLS unless the host is 127.0.0.1")
parser.add_argument("--enrol", type=Path, nargs="+", required=True, help="the user's utterances, ideally 200 s")
parser.add_argument("--score", type=Path, nargs="+", required=True, help="the utterances to score")
arguments = parser.parse_args()
manifest = json.loads((arguments.model / "manifest.json").read_text("utf-8"))
files = {name: (arguments.model / path).read_bytes() for name, path in manifest["paths"].items()}


def load_graph(graph: bytes) -> Any:
    return onnxruntime.InferenceSession(graph, disabled_optimizers=["DynamicQuantizeMatMulFusion"])


def run_graph(name: str, **values: Any) -> dict[str, Any]:
    """Run graph `name` on those of `values` that it takes as input, and return the outputs that the manifest lists."""
    inputs = {each.name: np.asarray(values[each.name], np.float32) for each in sessions[name].get_inputs()}
    return dict(zip(manifest["outputs"][name], sessions[name].run(manifest["outputs"][name], inputs), strict=True))


def encode_utterance(path: Path) -> dict[str, Any] | None:
    """Return the encoder's outputs, the projected features and the duration, or None if `path` is not speech."""
    with wave.open(str(path)) as file:
        if (file.getnchannels(), file.getsampwidth(), file.getframerate()) != (1, 2, SAMPLE_RATE):
            raise SystemExit(f"{path} is not 16-bit mono at {SAMPLE_RATE} Hz")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    if not 0.25 <= (seconds := len(samples) / SAMPLE_RATE) <= 10:
        raise SystemExit(f"{path} lasts {seconds:.2f} s, and an utterance must last 0.25 to 10 s")
    values = run_graph("encoder.onnx", samples=samples)
    if not samples.any() or values["speech"].item() < manifest["segmenter"]["speech_threshold"]:
        return None
    if "teacher.onnx" in sessions:  # the `large` model
        values |= run_graph("teacher.onnx", samples=samples)
    return values | run_graph("space.onnx", **values) | {"seconds": [seconds]}


def fetch_personal_head(profile: bytes) -> bytes:
    """Send `profile` without a secret, so that the server stores nothing, and return the verified ONNX file."""
    address, local = arguments.server, arguments.server.startswith("127.0.0.1:")
    channel = grpc.insecure_channel(address) if local else grpc.secure_channel(address, grpc.ssl_channel_credentials())
    ids = {key: manifest[key] for key in ("bundle_id", "space_id")}
    request = voicekin_pb2.PersonalizeRequest(profile=profile, **ids)
    metadata = [("authorization", f"Bearer {token}")] if (token := os.environ.get("VOICEKIN_TOKEN")) else []
    with channel:
        stub = voicekin_pb2_grpc.PersonalizationStub(channel)
        chunks = [response.onnx for response in stub.Personalize(request, timeout=TIMEOUT_S, metadata=metadata)]
    head = b"".join(chunk.data for chunk in chunks)
    if hashlib.sha256(head).hexdigest() != chunks[0].sha256:
        raise SystemExit("the personal head does not match its checksum")
    return head


sessions = {name: load_graph(files[name]) for name in manifest["outputs"]}
enrolment = list(filter(None, map(encode_utterance, arguments.enrol)))
if len(enrolment) < MIN_UTTERANCES:  # a profile of fewer would describe single utterances
    raise SystemExit(f"a profile needs {MIN_UTTERANCES} utterances with speech, and got {len(enrolment)}")
rows = {key: np.concatenate([utterance[key] for utterance in enrolment]) for key in ("coordinates", "seconds")}
profile = run_graph("profile.onnx", **rows, **json.loads(files["background.json"]))["profile"]
sessions["head.onnx"] = load_graph(fetch_personal_head(profile.tobytes()))

for path in arguments.score:
    result: dict[str, Any] = {"file": path.name}
    if utterance := encode_utterance(path):
        scores = run_graph("head.onnx", **utterance)["scores"]
        probabilities = run_graph("words.onnx", scores=scores, **utterance)["words"]
        named_scores = dict(zip(("valence", "arousal", "dominance"), scores[0].tolist(), strict=True))
        result |= {scale: named_scores[scale] for scale in manifest["scales"]}
        result["probabilities"] = dict(zip(manifest["words"], probabilities[0].tolist(), strict=True))
    print(json.dumps(result))
