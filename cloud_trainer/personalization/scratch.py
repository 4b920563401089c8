"""A reusable buffer for each thread's largest tensors.

torch requests aligned memory, for which glibc seldom reuses freed blocks. Allocating these tensors for each group of
users would fragment the heap, and the peak memory of a batch job would grow with its user count.
"""

import math
import threading

import torch
from torch import Tensor

_THREAD_LOCAL = threading.local()


def get_scratch_buffer(*shape: int, device: torch.device) -> Tensor:
    """Return an uninitialized tensor, which the next call in this thread overwrites."""
    size, buffer = math.prod(shape), getattr(_THREAD_LOCAL, "buffer", None)
    if buffer is None or len(buffer) < size or buffer.device != device:
        buffer = _THREAD_LOCAL.buffer = torch.empty(size, device=device)
    return buffer[:size].view(shape)
