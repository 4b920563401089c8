"""The notices file of a model: every work that it derives from, with the URL of each licence."""

from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Final

from edge_sdk.errors import ModelError
from edge_sdk.model import Attribution

NOTICES_FILE: Final = "notices.txt"

_LICENCE_URLS: Final = {
    "Apache 2.0": "https://www.apache.org/licenses/LICENSE-2.0",
    "CC BY 3.0": "https://creativecommons.org/licenses/by/3.0/",
    "CC BY 4.0": "https://creativecommons.org/licenses/by/4.0/",
    "CC BY-NC-SA 4.0": "https://creativecommons.org/licenses/by-nc-sa/4.0/",
    "CC BY-SA 3.0": "https://creativecommons.org/licenses/by-sa/3.0/",
    "CC0 1.0": "https://creativecommons.org/publicdomain/zero/1.0/",
    "MIT": "https://opensource.org/license/mit",
    "ODbL 1.0": "https://opendatacommons.org/licenses/odbl/1-0/",
}
_PREAMBLE: Final = """\
This voicekin model derives from the works below. Keep this file with every copy of it.
They were changed: the networks were cut down, quantized or distilled into smaller ones, the recordings were reduced
to weights and statistics, and emotion labels were converted to scores.
"""


def render_notices(sources: Mapping[str, str], corpora: Iterable[Attribution]) -> bytes:
    """Return the notices file of a model that derives from the pretrained `sources` and from `corpora`."""
    entries = [_PREAMBLE]
    for work in (*map(_get_source_attribution, sorted(sources)), *corpora):
        urls = "".join(f"  {url}\n" for licence, url in _LICENCE_URLS.items() if licence in work.licence)
        entries.append(f"{work.name}\n  By: {work.credit}\n  Licence: {work.licence}\n{urls}")
    return "\n".join([*entries, files(__package__).joinpath("mit_notice.txt").read_text("utf-8")]).encode()


def _get_source_attribution(source: str) -> Attribution:
    url = f"https://huggingface.co/{source}"
    if source == "silero-vad":
        return Attribution("Silero VAD, https://github.com/snakers4/silero-vad", "MIT", "Silero Team")
    if source == "facebook/w2v-bert-2.0":
        return Attribution(f"w2v-BERT 2.0, {url}", "MIT", "Meta (Seamless Communication and others, 2023)")
    if source.startswith("openai/whisper-"):
        licence = "Apache 2.0 by its model card, and MIT by OpenAI's repository"
        return Attribution(f"Whisper, {url}", licence, "OpenAI (Radford and others, 2022)")
    raise ModelError(f"the licence of the pretrained source {source} is unknown")
