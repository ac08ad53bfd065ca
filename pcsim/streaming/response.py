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
from pcsim.run.simulator import Simulator
from pcsim.schemes.sampled.gains import InvariantGains
from pcsim.streaming.samples import SampleReader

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


def worth_measuring(simulator: Simulator, rule: InvariantGains, samples: int) -> bool:
    """Whether it would save time over this many samples. Each correction costs about one."""
    return worth_composing(simulator.machine.program, max(0, samples - len(rule.tracker.root) - 2 * len(rule.slope)))


def _feed(simulator: Simulator, reader: SampleReader, length: float) -> np.ndarray:
    """The matrix from [a row with no gaps, the inputs and time before it] to the circuit's inputs."""
    size = len(reader.row)
    basis = np.eye(2 * size - reader.outputs)
    pairs = np.zeros((len(basis), 2, size))
    pairs[:, 1], pairs[:, 0, reader.outputs :] = basis[:, :size], basis[:, size:]
    trial = reader.as_trial(pairs.reshape(-1, size))
    return np.hstack([*simulator.plan.present(trial, np.full(len(trial), length), slice(None)).inputs.values()])[1::2].T


def measure_response(simulator: Simulator, rule: InvariantGains, reader: SampleReader, length: float) -> Response:
    """For samples `length` ticks apart, as the last that the simulator took. That is left as it is."""
    machine, feed, slope = copy(simulator.machine), _feed(simulator, reader, length), rule.slope
    machine.cells, machine.weights = machine.cells.copy(), machine.weights.copy()
    rows, channels, kept = len(rule.tracker.root), len(slope), machine.program.kept
    nothing = np.empty((0, 0))
    still = Update(nothing, nothing, nothing, np.zeros((rows, channels)), np.eye(channels), np.zeros(channels), 0.0)
    machine.change(rule.weights(still, -1))
    composition = machine.composed()
    live, width, whole = (
        len(composition.live),
        len(composition.shown),
        np.vstack([composition.shown, composition.onward]),
    )

    def stepped(step: Update, channel: int) -> np.ndarray:
        machine.change(rule.weights(step, -1))
        machine.cells[:kept], record = 0, np.empty((1, width))
        for span in ((0, 0), (rule.wiring.hold.start, rule.wiring.hold.stop)):  # the sweep would move nothing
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
    return Response(composition.live, *np.vsplit(np.column_stack(columns), [width]))
