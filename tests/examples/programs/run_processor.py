"""Sends scripted frames through `EmotionProcessor`, and prints the frames that it adds as JSON.

The arguments are the examples' directory, a model, and a pickle of (user directories, options, script). Each step of
the script is the name of a frame class, or the bytes of 48 kHz stereo audio.
"""

import asyncio
import importlib
import json
import pickle
import sys
import time
from pathlib import Path

from edge_sdk import Recognizer

sys.path.insert(0, sys.argv[1])
example, frames, utils = map(
    importlib.import_module, ("pipecat_processor", "pipecat.frames.frames", "pipecat.tests.utils")
)
directories, options, script = pickle.loads(Path(sys.argv[3]).read_bytes())

recognizer = Recognizer(sys.argv[2])
users = {directory.name: recognizer.user(directory) for directory in directories}
scorer = recognizer.create_group(users) if len(users) > 1 else next(iter(users.values()), recognizer)
if delay_s := options.pop("delay_s", 0):
    open_stream = scorer.stream
    scorer.stream = lambda **arguments: time.sleep(delay_s) or open_stream(**arguments)

sent = []
for step in script:
    if isinstance(step, str):
        sent.append(getattr(frames, step)())
    else:
        sent += [
            frames.InputAudioRawFrame(step[start : start + 3840], 48_000, 2) for start in range(0, len(step), 3840)
        ]
processor = example.EmotionProcessor(scorer, **options)
received, _ = asyncio.run(utils.run_test(processor, frames_to_send=sent, start_timeout=30))
result_types = example.TurnEmotionFrame, example.InterimEmotionFrame
assert [frame for frame in received if not isinstance(frame, result_types)] == sent
last_sent_index = received.index(sent[-1])
results = [
    {**frame.segment.to_dict(), "upset": getattr(frame, "upset", None), "is_after_input": index > last_sent_index}
    for index, frame in enumerate(received)
    if isinstance(frame, result_types)
]
print(json.dumps(results))
