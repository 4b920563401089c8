"""Viterbi decoding in a logarithmic number of vectorized steps."""

import numpy as np

from edge_sdk.acoustic.frames import Array
from edge_sdk.types import Ints


def find_viterbi_path(state_costs: Array, transition_costs: Array) -> Ints:
    """Return the minimum-cost path for `state_costs` (frames, states) and `transition_costs` (frames - 1, from, to)."""
    if len(state_costs) == 1:
        return np.array([state_costs.argmin()])
    step_costs = transition_costs + state_costs[1:, None, :]
    step_costs[0] += state_costs[0, :, None]
    # With time as the last axis, the inner loop of every operation is long and contiguous.
    return _decode_recursively(np.ascontiguousarray(step_costs.transpose(1, 2, 0)))


def _decode_recursively(step_costs: Array) -> Ints:
    """Merge the steps in pairs, decode the half-length trellis, then recover the intermediate states."""
    step_count = step_costs.shape[2]
    if step_count == 1:
        return np.array(np.unravel_index(step_costs.argmin(), step_costs.shape[:2]))
    pair_count = step_count // 2
    pair_costs = step_costs[:, :, None, : 2 * pair_count : 2] + step_costs[None, :, :, 1::2]
    even_states = _decode_recursively(
        np.concatenate([pair_costs.min(axis=1), step_costs[:, :, 2 * pair_count :]], axis=2)
    )
    odd_states = pair_costs[even_states[:pair_count], :, even_states[1 : pair_count + 1], np.arange(pair_count)].argmin(
        axis=1
    )
    path = np.full(step_count + 1, even_states[-1])
    path[::2], path[1 : 2 * pair_count : 2] = even_states[: pair_count + 1], odd_states
    return path
