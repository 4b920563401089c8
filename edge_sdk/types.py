"""Constants and array types shared by all packages."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE: Final = 16_000
SCALES: Final = ("valence", "arousal", "dominance")

type Floats = NDArray[np.float32]
type Ints = NDArray[np.int64]
