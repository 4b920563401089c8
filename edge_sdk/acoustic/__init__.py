"""The ComParE-style front end: 6,373 named features of a clip. Requires the `acoustic` extra."""

from importlib.util import find_spec

if find_spec("scipy") is None:
    raise ModuleNotFoundError("The ComParE-style features need SciPy: pip install 'voicekin[acoustic]'", name="scipy")

from edge_sdk.acoustic.features import FEATURE_NAMES, compare_features

__all__ = ["FEATURE_NAMES", "compare_features"]
