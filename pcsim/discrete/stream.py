"""The compiled work that online learning does for each observation.

The reversed family is q(s_t) ∏ q(s_{u-1} | s_u). An observation adds two factors, the belief
q(s_t) and the kernel q(s_{t-1} | s_t), and leaves the earlier kernels as they are.
"""

from typing import NamedTuple

import numpy as np

from pcsim.discrete.arrays import Floats, Integers
from pcsim.discrete.recursions import log_normalise, look_back
from pcsim.support.compiling import compiled

BELIEF_RATE = 0.25  # of a natural-gradient step on the belief's logits; 1 would jump to the optimum

# The logits are tracked as a Gaussian. Its variance starts small, so that the first noisy gradients
# cannot scramble the states, and gains DRIFT / (t + DELAY) a step, so that it forgets them.
START_VARIANCE = 0.1
DRIFT = 0.2
DELAY = 300
LARGEST_STEP = 1.0  # in a logit, for one observation, so that a surprising symbol cannot saturate a row
RECENCY = 4  # the reported model weights the parameters of step t by about t ** (RECENCY - 1)
RATE_DECAY = 0.6  # the power at which a plain rate falls; between ½ and 1, as stochastic approximation needs

_vectorised = compiled(error_model="numpy", fastmath={"contract", "reassoc"})


class Memory(NamedTuple):
    """All that one observation leaves for the next. Entries are in the order of `Layout`."""

    logits: Floats  # (entry,): θ
    average: Floats  # (entry,): probabilities averaged over time
    covariance: Floats  # (entry, entry), or (1, entry) for the diagonal alone
    log_belief: Floats  # (state,): ln q(s_t)
    log_kernel: Floats  # (state, previous state): ln q(s_{t-1} | s_t)
    values: Floats  # (state,): V + ln q(s_t), less the ELBO
    traces: Floats  # (state, entry): U, less the gradient
    gradient: Floats  # (entry,): of the ELBO with respect to θ
    seen: Integers  # (1,): how many observations were not missing


@compiled()
def _unpack(logits: Floats, bounds: Integers, columns: Integers, probabilities: Floats, log_rows: Floats) -> None:
    """Hold each row's first logit at 0, and fill in the softmax, as entries and as padded rows of logs."""
    for row in range(len(bounds) - 1):
        first = logits[bounds[row]]
        for entry in range(bounds[row], bounds[row + 1]):
            logits[entry] -= first
            probabilities[entry] = logits[entry]
        log_normalise(probabilities[bounds[row] : bounds[row + 1]])
        for entry in range(bounds[row], bounds[row + 1]):
            log_rows[row, columns[entry]] = probabilities[entry]
            probabilities[entry] = np.exp(probabilities[entry])


@compiled()
def _ascend(log_factor: Floats, log_target: Floats, rate: float) -> float:
    """One natural-gradient step on E[log_target - ln factor]; return the new value of that."""
    for index in range(len(log_factor)):
        if log_target[index] == -np.inf:
            log_factor[index] = -np.inf
        else:
            log_factor[index] += rate * (log_target[index] - log_factor[index])
    if log_normalise(log_factor) == -np.inf:
        return -np.inf
    value = 0.0
    for index in range(len(log_factor)):
        if log_factor[index] > -np.inf:
            value += np.exp(log_factor[index]) * (log_target[index] - log_factor[index])
    return value


@compiled()
def _perceive(memory: Memory, log_moves: Floats, log_likelihood: Floats, updates: int) -> float:
    """Set the two new factors, advance V, and return the ELBO's increment. -1 `updates` is the optimum."""
    log_belief, log_kernel, values = memory.log_belief, memory.log_kernel, memory.values
    states = len(values)
    previous = values.copy()
    if updates < 0:
        for state in range(states):
            values[state] = look_back(previous, log_moves, state, log_kernel[state]) + log_likelihood[state]
            log_belief[state] = values[state]
        increment = log_normalise(log_belief)
    else:
        targets = np.empty((states, states))
        for state in range(states):
            for source in range(states):
                targets[state, source] = previous[source] + log_moves[source, state]
                log_kernel[state, source] = log_belief[source]
        log_belief.fill(0.0)
        increment = 0.0
        for update in range(updates + 1):
            rate = BELIEF_RATE if update else 0.0  # the first round only evaluates the starting point
            for state in range(states):
                values[state] = _ascend(log_kernel[state], targets[state], rate) + log_likelihood[state]
            increment = _ascend(log_belief, values, rate)
    for state in range(states):
        values[state] -= increment
    return increment


@_vectorised
def _trace(
    memory: Memory,
    bounds: Integers,
    columns: Integers,
    probabilities: Floats,
    symbol: Floats,
    moved: bool,
    scratch: Floats,
    increment: Floats,
    usage: Floats,
) -> None:
    """Advance U. Fill in the gradient's `increment`, and the expected `usage` of each row at this step."""
    traces = memory.traces
    states, entries = traces.shape
    present = 0.0
    for weight in symbol:
        present += weight
    scratch.fill(0.0)
    increment.fill(0.0)
    usage.fill(0.0)
    for state in range(states):
        belief = np.exp(memory.log_belief[state])
        for source in range(states if moved else 0):
            weight = np.exp(memory.log_kernel[state, source])
            if weight > 0:
                usage[source] += belief * weight
                for entry in range(entries):
                    scratch[state, entry] += weight * traces[source, entry]
                for entry in range(bounds[source], bounds[source + 1]):
                    scratch[state, entry] += weight * ((columns[entry] == state) - probabilities[entry])
        usage[states + state] = belief * present
        for entry in range(bounds[states + state], bounds[states + state + 1]):
            scratch[state, entry] += symbol[columns[entry]] - present * probabilities[entry]
        for entry in range(entries):
            increment[entry] += belief * scratch[state, entry]
    for state in range(states):
        for entry in range(entries):
            traces[state, entry] = scratch[state, entry] - increment[entry]


@_vectorised
def _precondition(covariance: Floats, gradient: Floats, step: Floats) -> None:
    for row in range(len(gradient)):
        if len(covariance) == 1:
            step[row] = covariance[0, row] * gradient[row]
        else:
            total = 0.0
            for column in range(len(gradient)):
                total += covariance[row, column] * gradient[column]
            step[row] = total


@_vectorised
def _sharpen(covariance: Floats, gradient: Floats, drift: float, step: Floats) -> None:
    """Add the gradient's outer product to the precision, fill in its Newton `step`, then add `drift`."""
    _precondition(covariance, gradient, step)
    shrink = 1.0
    for entry in range(len(step)):
        shrink += step[entry] * gradient[entry]
    for row in range(len(step)):
        gain = step[row] / shrink
        if len(covariance) == 1:
            covariance[0, row] += drift - gain * step[row]
        else:
            for column in range(len(step)):
                covariance[row, column] -= gain * step[column]
            covariance[row, row] += drift
    for entry in range(len(step)):
        step[entry] /= shrink


@compiled()
def absorb(
    memory: Memory,
    bounds: Integers,
    columns: Integers,
    log_initial: Floats,
    codes: Integers,
    soft: Floats,
    restart: bool,
    belief_updates: int,
    parameter_updates: int,
    rate: float,
    beliefs: Floats,
    increments: Floats,
) -> int:
    """Take in one run of observations, updating `memory`; return the first impossible step, or -1.

    `soft` has a column for each symbol, and no rows unless the codes point to them. A `rate` of 0
    scales the steps on θ by the covariance.
    """
    (states, entries), symbols = memory.traces.shape, soft.shape[1]
    logits, covariance = memory.logits, memory.covariance
    log_rows, log_start = np.empty((2 * states, max(states, symbols))), np.empty((states, states))
    log_rows.fill(-np.inf)
    for source in range(states):
        for state in range(states):
            log_start[source, state] = log_initial[state]
    probabilities, gradient, step = np.empty(entries), np.empty(entries), np.empty(entries)
    symbol, log_likelihood, usage = np.empty(symbols), np.empty(states), np.empty(2 * states)
    scratch = np.empty((states, entries))
    _unpack(logits, bounds, columns, probabilities, log_rows)
    for time in range(len(codes)):
        log_likelihood.fill(0.0)
        for code in range(symbols):
            symbol[code] = soft[codes[time], code] if len(soft) else code == codes[time]
            for state in range(states if symbol[code] > 0 else 0):
                log_likelihood[state] += symbol[code] * log_rows[states + state, code]
        moved = time > 0 or not restart
        if not moved:  # one certain state, whose transitions are the initial distribution
            for state in range(states):
                memory.values[state] = memory.log_belief[state] = -np.inf if state else 0.0
        increments[time] = _perceive(memory, log_rows if moved else log_start, log_likelihood, belief_updates)
        if increments[time] == -np.inf:
            return time
        for state in range(states):
            beliefs[time, state] = np.exp(memory.log_belief[state])
        _trace(memory, bounds, columns, probabilities, symbol, moved, scratch, gradient, usage)
        for entry in range(entries):
            memory.gradient[entry] += gradient[entry]
        if codes[time] < 0 or parameter_updates == 0:
            continue

        seen = memory.seen[0]
        memory.seen[0] += 1
        if rate > 0:
            covariance.fill(rate * (DELAY / (seen + DELAY)) ** RATE_DECAY)
            for row in range(2 * states):
                covariance[0, bounds[row]] = 0.0
        else:
            _sharpen(covariance, gradient, DRIFT / (seen + DELAY), step)
        # The updates share one step. Each sees the gradient at the θ that the last one left.
        for update in range(parameter_updates):
            if update or rate > 0:
                _precondition(covariance, gradient, step)
            largest = LARGEST_STEP
            for entry in range(entries):
                largest = max(largest, abs(step[entry]))
            for row in range(2 * states):
                for entry in range(bounds[row], bounds[row + 1]):
                    logits[entry] += step[entry] * LARGEST_STEP / (largest * parameter_updates)
                    gradient[entry] += usage[row] * probabilities[entry]
            _unpack(logits, bounds, columns, probabilities, log_rows)
            for row in range(2 * states):
                for entry in range(bounds[row], bounds[row + 1]):
                    gradient[entry] -= usage[row] * probabilities[entry]
        for entry in range(entries):
            memory.average[entry] += (probabilities[entry] - memory.average[entry]) * RECENCY / (seen + RECENCY)
    return -1
