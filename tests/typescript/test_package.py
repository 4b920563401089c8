"""The packed SDK in a new project, run by Node and built by each bundler. It must agree with the Python SDK."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest

from cloud_trainer.service import serve
from edge_sdk import CloudClient, Recognizer
from edge_sdk.audio import read
from tests.support import concatenate_clips, encode_wav, make_utterances
from tests.typescript.recordings import encode_corrupt_files, encode_speex_header, encode_valid_files

COLUMNS = "start", "end", "valence", "arousal", "dominance"
# Decoders pad these differently at the joint, the gap or the cut, so only the times of their segments are compared.
INEXACT_FILES = re.compile("joined.*mp3|paused|truncated|config-packet")
NODE_PROGRAM = """
import { createRecognizer } from "voicekin";
const recognizer = await createRecognizer();
const results = [];
for (const file of process.argv.slice(1)) results.push(await recognizer.predict(file).catch(String));
console.log(JSON.stringify(results));
"""
TYPED_PROGRAM = """
import { createRecognizer, type Segment } from "voicekin";
const user = await (await createRecognizer()).user("me");
export const segments: Segment[] = await user.predict(new Blob([]));
export const live: AsyncIterable<Segment> = user.predictAsync([], { sampleRate: 16_000, enroll: true });
// @ts-expect-error sampleRate is required.
await user.stream({});
"""
PREDICT_SCRIPT = """async () => {
  const recognizer = await (window.loading ??= voicekin.createRecognizer());
  const results = [...document.querySelector("input").files].map((file) => recognizer.predict(file).catch(String));
  return JSON.stringify(await Promise.all(results));
}"""
# Removes what iOS 17 or Chrome 120 lacks, from the page and from the worker.
REMOVE_NEWER_APIS = """
for (const name of ["Float16Array", "AudioDecoder", "AudioData", "EncodedAudioChunk"]) delete globalThis[name];
for (const [target, names] of [
  [DataView.prototype, "getFloat16 setFloat16"], [Math, "f16round sumPrecise"], [Promise, "withResolvers try"],
  [Object, "groupBy"], [Map, "groupBy"], [Array, "fromAsync"], [AbortSignal, "any"], [URL, "parse"], [RegExp, "escape"],
  [Blob.prototype, "bytes"], [Response.prototype, "bytes"], [Uint8Array, "fromBase64 fromHex"], [Error, "isError"],
  [Uint8Array.prototype, "toBase64 toHex"], [ArrayBuffer.prototype, "transfer transferToFixedLength"],
  [Set.prototype, "union intersection difference isSubsetOf isSupersetOf isDisjointFrom"],
  [Iterator.prototype, "map filter flatMap take drop reduce toArray forEach some every find"],
]) for (const name of names.split(" ")) delete target[name];
delete ReadableStream.prototype[Symbol.asyncIterator];
delete globalThis.Iterator;
"""


class SilentHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serve_directory(directory):
    """Serve `directory` on loopback, and yield its origin."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SilentHandler, directory=directory)) as server:
        Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def start_node_server(project, *arguments):
    """Start a bundler's own server on loopback, and yield the URL that it prints."""
    with subprocess.Popen(
        ["node", *arguments, "--port", "0"], cwd=project, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            lines = (re.sub("\x1b.*?m", "", line) for line in server.stdout)
            yield next(line for line in lines if "http://" in line).split()[-1]
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def project(package, run_command, tmp_path_factory):
    """A project without configuration files, with the packed SDK, the bundlers and the test page."""
    directory = shutil.copytree(package / "test" / "page", tmp_path_factory.mktemp("npm") / "project")
    (directory / "package.json").write_text('{"type": "module"}')
    # The prepack script would rebuild dist/, which other tests are using.
    run_command("npm", "pack", "--ignore-scripts", "--pack-destination", directory, cwd=package)
    packages = *directory.glob("*.tgz"), "vite@8", "webpack@5", "next@16", "react", "react-dom"
    flags = "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"
    run_command("npm", "install", *flags, *packages, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def origin(project, run_command, stub_model_directory):
    """The origin of the page as Vite builds it. It has the stub model at /stub."""
    run_command("npx", "vite", "build", "--outDir", "vite", cwd=project)
    shutil.copytree(stub_model_directory, project / "vite" / "stub")
    with serve_directory(project / "vite") as origin:
        yield origin


@pytest.fixture(scope="module")
def page(browser, origin):
    with browser.new_page(permissions=["microphone"]) as page:
        page.goto(origin)
        yield page


@pytest.fixture(scope="module")
def oldest_page(browser, project, origin):
    """The page without the APIs that the oldest supported browsers lack."""
    directory = shutil.copytree(project / "vite", project / "oldest")
    for script in directory.glob("assets/*.js"):
        script.write_text(f"if (globalThis.Iterator) {{{REMOVE_NEWER_APIS}}}\n{script.read_text()}")
    with serve_directory(directory) as url, browser.new_page() as page:
        page.goto(url)
        yield page


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer()


@pytest.fixture(scope="module")
def speech(package):
    return read(package.parents[1] / "protos" / "vectors" / "speech.flac", start_s=5.7, end_s=15.4)


@pytest.fixture(scope="module")
def valid_files(speech, tmp_path_factory):
    return write_files(encode_valid_files(speech), tmp_path_factory.mktemp("valid"))


@pytest.fixture(scope="module")
def corrupt_files(speech, tmp_path_factory):
    return write_files(encode_corrupt_files(np.tile(speech, 2)), tmp_path_factory.mktemp("corrupt"))


@pytest.fixture
def predict_in_node(project, run_command):
    return lambda files: json.loads(run_command("node", "--eval", NODE_PROGRAM, *files, cwd=project))


def write_files(contents, directory):
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    return [directory / name for name in contents]


def evaluate_with_files(page, files, script=PREDICT_SCRIPT, argument=None):
    page.locator("input").set_input_files(files)
    return json.loads(page.evaluate(script, argument))


def assert_matches_python(results, files, scorer):
    for segments, file in zip(results, files, strict=True):
        assert isinstance(segments, list), segments
        actual = np.array([[segment[name] for name in COLUMNS] for segment in segments])
        expected = np.array([[getattr(segment, name) for name in COLUMNS] for segment in scorer.predict(file)])
        assert len(actual) == len(expected) > 0, file.name
        if INEXACT_FILES.match(file.name):
            assert actual[:, :2] == pytest.approx(expected[:, :2], abs=0.25), file.name
        else:
            assert actual == pytest.approx(expected, abs=0.05), file.name


def test_the_npm_and_python_packages_have_one_version(package):
    expected = tomllib.loads((package.parents[1] / "pyproject.toml").read_text())["project"]["version"]
    assert json.loads((package / "package.json").read_text())["version"] == expected


@pytest.mark.parametrize(("module", "resolution"), [("nodenext", "nodenext"), ("preserve", "bundler")])
def test_the_types_check_in_a_strict_project(package, project, run_command, module, resolution):
    (project / "typed.mts").write_text(TYPED_PROGRAM)
    tsc = package.parents[1] / "node_modules" / ".bin" / "tsc"
    options = "--strict", "--noEmit", "--skipLibCheck", "--module", module, "--moduleResolution", resolution
    assert run_command(tsc, *options, "typed.mts", cwd=project) == ""


def test_node_matches_python_in_every_format_but_aac(predict_in_node, valid_files, recognizer):
    files = [file for file in valid_files if file.suffix != ".m4a"]
    assert_matches_python(predict_in_node(files), files, recognizer)


def test_node_names_the_cause_for_corrupt_files_and_unsupported_codecs(predict_in_node, corrupt_files, tmp_path):
    files = [*write_files({"a.spx": encode_speex_header()}, tmp_path), *corrupt_files]
    causes = {".spx": r"codec \(speex\) is not supported", ".m4a": r"\(aac\).*@mediabunny/server"}
    for result, file in zip(predict_in_node(files), files, strict=True):
        assert re.match(f"AudioError: {file}: .*{causes.get(file.suffix, 'corrupt after')}", str(result)), file.name


@pytest.mark.parametrize("in_worker", [False, True])
def test_node_never_runs_the_native_runtime_with_telemetry(project, run_command, tmp_path, in_worker):
    isolate_network = "unshare", "--map-root-user", "--net"
    if not (shutil.which("unshare") and subprocess.run([*isolate_network, "true"]).returncode == 0):
        pytest.skip("cannot create a network namespace")
    (project / "telemetry.js").write_text("""
        import { createRecognizer } from "voicekin";
        await createRecognizer();
        const isNative = process.report.getReport().sharedObjects.some((path) => path.includes("onnxruntime"));
        console.log(isNative, process.env.ORT_DISABLE_TELEMETRY);
    """)
    arguments = ["--eval", "new worker_threads.Worker('./telemetry.js')"] if in_worker else ["telemetry.js"]
    environment = {"PATH": os.environ["PATH"], "HOME": tmp_path, "TMPDIR": tmp_path}  # without CI and the opt-out
    output = run_command(*isolate_network, "node", *arguments, cwd=project, env=environment)
    assert output.split() == (["false", "undefined"] if in_worker else ["true", "1"])
    assert list(tmp_path.iterdir()) == []  # no device id, and no queue of events


def test_a_page_matches_python_in_every_format_off_its_main_thread(page, valid_files, recognizer):
    assert_matches_python(evaluate_with_files(page, valid_files), valid_files, recognizer)
    assert len(page.workers) == 1
    fetched_by_page = page.evaluate("performance.getEntriesByType('resource').map((each) => each.name)")
    assert not [name for name in fetched_by_page if name.endswith((".wasm", ".onnx"))]


def test_a_page_rejects_corrupt_files(page, corrupt_files):
    for result, file in zip(evaluate_with_files(page, corrupt_files), corrupt_files, strict=True):
        assert str(result).startswith(f"AudioError: {file.name}: "), file.name


def test_the_oldest_browsers_read_compressed_files(oldest_page, valid_files, recognizer):
    files = [file for file in valid_files if re.match(r".*\.m4a|44100.mp3|live|joined.(ogg|flac)", file.name)]
    assert_matches_python(evaluate_with_files(oldest_page, files), files, recognizer)
    assert oldest_page.workers[0].evaluate("typeof AudioDecoder + typeof Float16Array") == "undefined" * 2


def test_the_oldest_browsers_personalize_as_python_does(oldest_page, stub_recognizer, stub_bundle, tmp_path):
    script = """async (url) => {
      const user = await (await voicekin.createRecognizer({ model: "stub" })).user("ana", { history: true });
      const [enrolment, later] = document.querySelector("input").files;
      await user.enroll(enrolment);
      await user.personalize(new voicekin.CloudClient(url), { early: true });
      const segments = await user.predict(later);
      const wrongPath = new voicekin.CloudClient(`${url}/missing`);
      const code = await user.personalize(wrongPath, { early: true }).catch((error) => error.code);
      return JSON.stringify([segments, Object.values(await user.trend()), code]);
    }"""
    clips = make_utterances(14, scores=(0.6, -0.4, 0.2))
    contents = {"a.wav": encode_wav(concatenate_clips(clips[:12])), "b.wav": encode_wav(concatenate_clips(clips[12:]))}
    files, user = write_files(contents, tmp_path), stub_recognizer.user(tmp_path / "user")
    user.enroll(files[0])
    origins = [oldest_page.url.rstrip("/")]
    with serve([stub_bundle], web_port=0, web_origins=origins) as server, CloudClient(server.address) as cloud:
        user.personalize(cloud, early=True)
        segments, (day,), error_code = evaluate_with_files(oldest_page, files, script, server.web_url)
    assert ([each["scoredBy"] for each in segments], day["segments"]) == (["personal"] * 2, 2)
    assert_matches_python([segments], files[1:], user)
    assert error_code == "unimplemented"


def test_a_group_in_the_worker_scores_the_pages_chunks(page, tmp_path):
    script = """async () => {
      const recognizer = await voicekin.createRecognizer({ model: "stub" });
      const [first, second, pcm] = document.querySelector("input").files;
      const [ana, ben] = [await recognizer.user("ana"), await recognizer.user("ben")];
      await Promise.all([ana.enroll(first), ben.enroll(second)]);
      const [group, events] = [await recognizer.createGroup({ ana, ben }), []];
      const onProgress = (name, { segments }) => events.push([name, segments]);
      const chunks = [new Float32Array(await pcm.arrayBuffer())];
      const options = { sampleRate: 16_000, enroll: true, onProgress };
      const segments = await Array.fromAsync(group.predictAsync(chunks, options));
      return JSON.stringify([segments.map((each) => each.speaker), events]);
    }"""
    clips = [make_utterances(4, speaker=speaker) for speaker in range(3)]
    contents = {f"{speaker}.wav": encode_wav(concatenate_clips(clips[speaker][:3])) for speaker in range(2)}
    contents["live.f32"] = concatenate_clips([clips[speaker][3] for speaker in (1, 2, 0)]).tobytes()
    speakers, events = evaluate_with_files(page, write_files(contents, tmp_path), script)
    assert (speakers, events) == (["ben", None, "ana"], [["ben", 4], ["ana", 4]])


def test_errors_from_the_worker_keep_their_class(page):
    script = """async (url) => {
      const recognizer = await voicekin.createRecognizer({ model: "stub" });
      const calls = [recognizer.predict(new Blob(["text"])), voicekin.createRecognizer({ model: "missing" })];
      const [audio, model] = await Promise.all(calls.map((call) => call.catch((error) => error)));
      return [audio instanceof voicekin.AudioError, audio.message, model instanceof voicekin.ModelError];
    }"""
    assert page.evaluate(script) == [True, "the file is not audio in a known format", True]


@pytest.mark.parametrize(
    ("interruption", "expected"),
    [
        ("context.suspend(), setTimeout(microphone.stop, 4500)", "stopped"),
        ("context.suspend(), (context.resume = () => new Promise(() => {}))", "AudioError: .* interrupted"),
        ("Object.defineProperty(track, 'muted', { value: true })", "AudioError: .* interrupted"),
    ],
)
def test_an_interrupted_microphone_resumes_or_fails(page, interruption, expected):
    script = f"""async () => {{
      let context;
      const {{ createMediaStreamSource }} = AudioContext.prototype;
      AudioContext.prototype.createMediaStreamSource = function (stream) {{
        return createMediaStreamSource.call((context = this), stream);
      }};
      const recognizer = await voicekin.createRecognizer({{ model: "stub" }});
      const microphone = await voicekin.openMicrophone();
      const [track] = microphone.mediaStream.getTracks();
      setTimeout(() => ({interruption}), 200);
      const segments = recognizer.predictAsync(microphone, {{ sampleRate: microphone.sampleRate }});
      return [await Array.fromAsync(segments).then(() => "stopped", String), track.readyState];
    }}"""
    result, track_state = page.evaluate(script)
    assert re.match(expected, result)
    assert track_state == "ended"


@pytest.mark.parametrize("bundler", ["vite dev", "webpack", "next"])
def test_a_bundler_needs_no_configuration(bundler, browser, project, run_command, valid_files, recognizer, monkeypatch):
    monkeypatch.setenv("NEXT_TELEMETRY_DISABLED", "1")
    if bundler == "webpack":
        # Minification would take four times as long as the rest of the build.
        build = "require('webpack')({ mode: 'none' }, (error, stats) => console.log(error ?? stats.compilation.errors))"
        assert run_command("node", "--input-type=commonjs", "--eval", build, cwd=project) == "[]\n"
        (project / "dist" / "index.html").write_text('<input type="file" multiple><script src="main.js"></script>')
        server = serve_directory(project / "dist")
    elif bundler == "next":
        run_command("npx", "next", "build", cwd=project)
        server = start_node_server(project, "node_modules/.bin/next", "start", "--hostname", "127.0.0.1")
    else:
        server = start_node_server(project, "node_modules/.bin/vite", "--host", "127.0.0.1")
    files = [file for file in valid_files if file.name in ("44100.mp3", "live.webm")]
    with server as url, browser.new_page() as page:
        page.goto(url)
        page.wait_for_function("globalThis.voicekin")
        assert_matches_python(evaluate_with_files(page, files), files, recognizer)
