"""All the steps of one sample of a linear circuit as a matrix, whatever its gains are.

The sensory error units take back out what the hold has explained, so their innovations follow one course in time
under any gains. Every unit therefore responds linearly to the corrections that the gain synapses make of them.
The response to each is measured by stepping the circuit itself, so the matrix equals stepping to rounding.
"""

from copy import copy
from functools import cache
from typing import NamedTuple

import numpy as np

from pcsim.engines.composition import worth_composing
from pcsim.gaussian.kalman import Update
from pcsim.schemes.sampled.gains import InvariantGains
from pcsim.streaming.window import WindowPlan

_LARGE = 2.0**100  # a sample at which constant terms cost no digits


class Response(NamedTuple):
    """Maps from [row, inputs and time before it, `live` cells, 1, corrections, weighted errors].

    With the innovations e, the corrections are `gain @ e` and the weighted errors `whiten.T @ (scored * e)`, as in
    `Update`. The sensory error units come out unweighted: the circuit's are `whiten` times these.

    Attributes:
        shown: to the sample's record.
        onward: to all the cells that are kept.
    """

    live: np.ndarray
    shown: np.ndarray
    onward: np.ndarray


def worth_measuring(plan: WindowPlan, rule: InvariantGains, samples: int) -> bool:
    """Whether it would save time over this many samples. Each correction costs about one."""
    return worth_composing(plan.machine.program, max(0, samples - len(rule.belief.root) - 2 * plan.outputs))


def measure_response(plan: WindowPlan, rule: InvariantGains, length: float) -> Response:
    """For samples `length` ticks apart, as the last that the plan's machine took. That is left as it is."""
    machine, feed, slope = copy(plan.machine), plan.feed(length), rule.matrices()[2]
    machine.cells, machine.weights = machine.cells.copy(), machine.weights.copy()
    rows, channels, kept = len(rule.belief.root), len(slope), machine.program.kept
    nothing = np.empty((0, 0))
    still = Update(nothing, nothing, nothing, np.zeros((rows, channels)), np.eye(channels), np.zeros(channels), 0.0)
    machine.change(rule.weights_for(still))
    composition = machine.composed()
    live, whole = len(composition.live), np.vstack([composition.shown, composition.onward])

    def stepped(step: Update, channel: int) -> np.ndarray:
        machine.change(rule.weights_for(step))
        machine.cells[:kept], record = 0, np.empty((1, plan.width))
        for span in ((0, 0), (plan.trace_steps[0], plan.circuit.steps)):  # the sweep would move nothing
            machine.step(0, _LARGE * feed[None, :, channel], record, *span)
        return np.append(record, machine.cells[:kept]) / _LARGE

    uncorrected = cache(lambda channel: stepped(still, channel))
    columns = [whole[:, live:-1] @ feed, whole[:, :live], whole[:, -1]]
    for row in range(rows):
        # A correction that explains as much as it is given loses no digits, whatever the units.
        felt = np.abs(slope[:, row]) if row < slope.shape[1] else np.zeros(1)
        channel, size, gain = int(felt.argmax()), 1 / (felt.max() or 1), still.gain.copy()
        gain[row, channel] = size
        columns.append((stepped(still._replace(gain=gain), channel) - uncorrected(channel)) / size)
    for channel, alone in enumerate(still.whiten):
        columns.append(stepped(still._replace(scored=alone), channel) - uncorrected(channel))
    return Response(composition.live, *np.vsplit(np.column_stack(columns), [plan.width]))
