"""The compiled passes over a sequence.

`likelihoods` is (code, state) and `codes` picks its row at each step. `predicted[t]` is the belief
about step t before its symbol is seen. The scaled passes are the fast ones; they give up wherever
underflow could change an answer, and the passes on logarithms take over.
"""

import numpy as np
from numba import njit

from pcsim.discrete.arrays import Floats, Integers
from pcsim.support.compiling import compiled

# Underflow loses under 1e-308 of a term. Dividing by both of these leaves that below 1e-58.
LEAST_SCALE = 1e-100
LEAST_PREDICTION = 1e-150

_vectorised = compiled(error_model="numpy", fastmath={"contract"})


def unrolled(states: int) -> tuple[int, ...]:
    """A tuple's length is part of its type, so this gives small models loops of a known length."""
    return (0,) * states if 2 <= states <= 4 else ()  # nearly twice as fast at 4; each length compiles anew


@njit(inline="always")
def _multiply(vector: Floats, matrix: Floats, product: Floats, size: int) -> None:
    """product = vector @ matrix, four rows at a time to spare loads and stores."""
    for column in range(size):
        product[column] = 0.0
    for row in range(0, size - 3, 4):
        first, second, third, fourth = vector[row], vector[row + 1], vector[row + 2], vector[row + 3]
        for column in range(size):
            product[column] += (first * matrix[row, column] + second * matrix[row + 1, column]) + (
                third * matrix[row + 2, column] + fourth * matrix[row + 3, column]
            )
    for row in range(size - size % 4, size):
        for column in range(size):
            product[column] += vector[row] * matrix[row, column]


@_vectorised
def forward_scaled(
    initial: Floats,
    transition: Floats,
    likelihoods: Floats,
    codes: Integers,
    bounds: Integers,
    predicted: Floats,
    scales: Floats,
    fixed: tuple[int, ...],
) -> bool:
    """Fill `predicted` and each step's normaliser, `scales`; False if they cannot be trusted."""
    states = len(fixed) if len(fixed) else len(initial)
    joint, ahead = np.empty(states), np.empty(states)
    for sequence in range(len(bounds) - 1):
        for state in range(states):
            ahead[state] = initial[state]
        for step in range(bounds[sequence], bounds[sequence + 1]):
            code = codes[step] + (len(likelihoods) if codes[step] < 0 else 0)
            scale = 0.0
            for state in range(states):
                predicted[step, state] = ahead[state]
                joint[state] = ahead[state] * likelihoods[code, state]
                scale += joint[state]
            if scale < LEAST_SCALE:
                return False
            scales[step] = scale
            inverse = 1 / scale
            _multiply(joint, transition, ahead, states)
            faint = 0
            for state in range(states):
                ahead[state] *= inverse
                faint += ahead[state] < LEAST_PREDICTION
            if faint:  # harmless only for states that nothing leads to
                for source in range(states):
                    if predicted[step, source] > 0 and likelihoods[code, source] > 0:
                        for state in range(states):
                            if ahead[state] < LEAST_PREDICTION and transition[source, state] > 0:
                                return False
    return True


@_vectorised
def backward_scaled(
    transposed: Floats,
    likelihoods: Floats,
    codes: Integers,
    bounds: Integers,
    beliefs: Floats,
    scales: Floats,
    flows: Floats,
    by_code: Floats,
    count: bool,
    fixed: tuple[int, ...],
) -> None:
    """Turn `beliefs` from predicted to smoothed, given the transposed transition matrix.

    With `count`, add the expected counts to `by_code`, and to `flows` those of the transitions
    divided by their probabilities.
    """
    states = len(fixed) if len(fixed) else len(transposed)
    future, filtered, ratio = np.empty(states), np.empty(states), np.empty(states)
    for sequence in range(len(bounds) - 1):
        last = bounds[sequence + 1] - 1
        for state in range(states):
            future[state] = 1.0
        for step in range(last, bounds[sequence] - 1, -1):
            code = codes[step] + (len(likelihoods) if codes[step] < 0 else 0)
            inverse = 1 / scales[step]
            total = 0.0
            for state in range(states):
                filtered[state] = beliefs[step, state] * (likelihoods[code, state] * inverse)
                total += filtered[state] * future[state]
            if count and step < last:
                for source in range(states):
                    weight = filtered[source]
                    for state in range(states):
                        flows[source, state] += weight * ratio[state]
            rescale = 1 / total
            for state in range(states):
                # Smoothed over predicted; 0 for a state out of reach, where it would overflow.
                gain = likelihoods[code, state] * inverse * future[state]
                ratio[state] = gain if beliefs[step, state] > 0 else 0.0
                beliefs[step, state] = filtered[state] * future[state] * rescale
            if count:
                for state in range(states):
                    by_code[code, state] += beliefs[step, state]
            _multiply(ratio, transposed, future, states)


@compiled()
def log_normalise(logs: Floats) -> float:
    """Shift `logs` so that their exponentials sum to 1, and return the shift; all -inf stay so."""
    peak = -np.inf
    for value in logs:
        peak = max(peak, value)
    if peak == -np.inf:
        return peak
    total = 0.0
    for index in range(len(logs)):
        logs[index] -= peak
        if logs[index] > -40:  # the rest are below rounding
            total += np.exp(logs[index])
    shift = np.log(total)
    for index in range(len(logs)):
        logs[index] -= shift
    return peak + shift


@compiled()
def look_back(log_belief: Floats, log_transition: Floats, state: int, log_kernel: Floats) -> float:
    """Fill in ln p(previous state | `state`) and return ln p(`state`), given the previous belief."""
    for source in range(len(log_belief)):
        log_kernel[source] = log_belief[source] + log_transition[source, state]
    return log_normalise(log_kernel)


@compiled()
def forward_logs(
    log_initial: Floats,
    log_transition: Floats,
    log_likelihoods: Floats,
    codes: Integers,
    bounds: Integers,
    log_filtered: Floats,
    log_scales: Floats,
    log_kernels: Floats,
) -> int:
    """Fill the last three arrays; return the first impossible step, or -1.

    `log_kernels` is (time - 1, state, previous state). With room for only one step, it is scratch.
    """
    states = len(log_initial)
    for sequence in range(len(bounds) - 1):
        for step in range(bounds[sequence], bounds[sequence + 1]):
            for state in range(states):
                if step == bounds[sequence]:
                    ahead = log_initial[state]
                else:
                    log_kernel = log_kernels[min(step, len(log_kernels)) - 1, state]
                    ahead = look_back(log_filtered[step - 1], log_transition, state, log_kernel)
                    if ahead == -np.inf:
                        log_kernel.fill(-np.log(states))  # never used, but still a distribution
                log_filtered[step, state] = ahead + log_likelihoods[codes[step], state]
            log_scales[step] = log_normalise(log_filtered[step])
            if log_scales[step] == -np.inf:
                return step
    return -1


@compiled()
def backward_logs(
    log_transition: Floats, codes: Integers, bounds: Integers, beliefs: Floats, moves: Floats, by_code: Floats
) -> None:
    """Turn `beliefs` from log filtered to smoothed, and add the expected counts to the last two."""
    states = len(log_transition)
    log_kernel, smoothed = np.empty(states), np.empty(states)
    for sequence in range(len(bounds) - 1):
        last = bounds[sequence + 1] - 1
        for step in range(last, bounds[sequence] - 1, -1):
            for state in range(states):
                smoothed[state] = np.exp(beliefs[step, state]) if step == last else 0.0
            for state in range(states):
                if step < last and beliefs[step + 1, state] > 0:
                    look_back(beliefs[step], log_transition, state, log_kernel)
                    for source in range(states):
                        pair = beliefs[step + 1, state] * np.exp(log_kernel[source])
                        moves[source, state] += pair
                        smoothed[source] += pair
            total = 0.0
            for state in range(states):
                total += smoothed[state]
            for state in range(states):
                beliefs[step, state] = smoothed[state] / total
                by_code[codes[step], state] += beliefs[step, state]


@compiled()
def viterbi(
    log_initial: Floats, log_transition: Floats, log_likelihoods: Floats, codes: Integers, path: Integers
) -> int:
    """Fill in one sequence's most likely `path`; return the first impossible step, or -1."""
    states = len(log_initial)
    sources = np.zeros((len(codes), states), dtype=np.int32)
    ahead, scores = log_initial.copy(), np.empty(states)
    best = 0
    for step in range(len(codes)):
        for state in range(states):
            scores[state] = ahead[state] + log_likelihoods[codes[step], state]
            ahead[state] = -np.inf
            if state == 0 or scores[state] > scores[best]:
                best = state
        if scores[best] == -np.inf:
            return step
        for source in range(states):
            for state in range(states):
                score = scores[source] - scores[best] + log_transition[source, state]
                if score > ahead[state]:
                    ahead[state], sources[step, state] = score, source
    for step in range(len(codes) - 1, -1, -1):
        path[step] = best
        best = sources[step - 1, best]
    return -1


@compiled()
def draw(initial: Floats, transition: Floats, emission: Floats, uniforms: Floats, drawn: Integers) -> None:
    """Fill `drawn` (2, time) with states and symbols, given cumulative probabilities."""
    for step in range(len(uniforms)):
        for kind in range(2):
            if kind == 1:
                row = emission[drawn[0, step]]
            else:
                row = transition[drawn[0, step - 1]] if step else initial
            choice = 0
            while row[choice] <= uniforms[step, kind] * row[-1]:
                choice += 1
            drawn[kind, step] = choice
