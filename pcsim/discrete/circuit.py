"""A circuit of error and prediction units that settles, for each symbol, on the filtering posterior."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pcsim.circuit.builder import Builder
from pcsim.circuit.network import Circuit, Phase, Population, Port, Probe
from pcsim.discrete.arrays import Floats, check_size, log
from pcsim.discrete.hmm import HMM, as_hmm
from pcsim.discrete.observations import Observations, Symbols, encode
from pcsim.engines import ENGINES, machine_for
from pcsim.errors import DataError, within_memory
from pcsim.support.checks import one_of

# Error units four times as fast as prediction units damp the loop critically, with a double pole
# at 200 per second. In 120 ms that leaves 1e-9 of a jump.
PREDICTION_SECONDS = 0.010
ERROR_SECONDS = PREDICTION_SECONDS / 4
SETTLE = Phase("settle", 0.120, 32)

FLOOR = 1e-130  # stands for zero, whose logarithm no unit can hold; its square is still a float
MOST_DOUBT = 1e-4  # the share of a belief that may stem from the floor

SENSE, ONSET, ERROR, PREDICTION = Port("sense"), Port("onset"), Port("error"), Port("prediction")
BELIEF, NORMALISER = Port("prediction", "belief"), Port("interneuron")


@dataclass(frozen=True)
class CircuitRun:
    """What the units held. Arrays over time are lists if the symbols were."""

    marginals: Any  # (time, state): the prediction units' beliefs once settled
    surprise: Any  # (time,): minus the interneuron's value, in nats
    log_evidence: float
    circuit: Circuit = field(repr=False)
    seconds: Floats = field(repr=False)  # (moment,): neural time since the symbol arrived
    errors: Any = field(repr=False)  # (time, moment, state), in nats; positive raises the log-belief
    predictions: Any = field(repr=False)  # (time, moment, state): unnormalised log-beliefs


def build_circuit(hmm: HMM) -> Circuit:
    """The circuit for `hmm`. Its inputs are "sense", a unit a symbol, and "onset", 1 as a sequence starts."""
    hmm = as_hmm(hmm)
    states, builder = len(hmm.states), Builder()
    builder.add(Population("sense", len(hmm.symbols), "sense", held=("value",)))
    builder.add(Population("onset", 1, "sense", held=("value",)))
    builder.add(
        Population(
            "error",
            states,
            "error",
            "dvalue/dt = (log(prior + least) + evidence - prediction - value) / tau",
            constants={"tau": ERROR_SECONDS, "least": FLOOR},
        )
    )
    builder.add(
        Population(
            "prediction",
            states,
            "prediction",
            "dvalue/dt = error / tau\noutput = exp(value)\nbelief = exp(value - inhibition)",
            constants={"tau": PREDICTION_SECONDS},
            held=("previous",),
            on_enter={SETTLE.name: "previous = belief * (1 - onset)"},
            start={"value": -np.log(states)},
        )
    )
    builder.add(Population("interneuron", 1, "readout", "value = log(pooled)"))
    for name, source, target, weights in (
        ("initial", ONSET, Port("error", "prior"), hmm.initial[:, None]),
        ("transition", Port("prediction", "previous"), Port("error", "prior"), hmm.transition.T),
        ("prediction", PREDICTION, Port("error", "prediction"), np.eye(states)),
        ("error", ERROR, Port("prediction", "error"), np.eye(states)),
        ("pooling", Port("prediction", "output"), Port("interneuron", "pooled"), np.ones((1, states))),
        ("inhibition", NORMALISER, Port("prediction", "inhibition"), np.ones((states, 1))),
        ("reset", ONSET, Port("prediction", "onset"), np.ones((states, 1))),
    ):
        builder.connect(name, [source], [target], weights)
    weights = log(hmm.emission.clip(FLOOR))
    builder.connect("emission", [SENSE], [Port("error", "evidence")], weights, np.ones_like(weights))
    return builder.circuit([SETTLE])


@within_memory
def run_circuit(hmm: HMM, symbols: Symbols, *, engine: str = "native", traces: bool = False) -> CircuitRun:
    """Filter by simulating the circuit on the "native" or "brian2" engine.

    With `traces`, the errors and predictions are kept at every moment, not only the last.
    """
    hmm, engine = as_hmm(hmm), one_of("engine", engine, ENGINES)
    observations = encode(symbols, hmm.symbols)
    steps, moments = len(observations.codes), tuple(range(0 if traces else SETTLE.steps, SETTLE.steps + 1))
    if not steps:
        raise DataError("symbols is empty, so the circuit has nothing to run on. Give at least one.")
    width = len(hmm.symbols) + len(hmm.states) * (1 + 2 * len(moments))
    check_size(steps * width, "The recording", "Split the sequence, or leave out traces.")
    sensed = observations.soft
    if sensed is None:
        sensed = 1.0 * (observations.codes[:, None] == np.arange(len(hmm.symbols)))
    onsets = 1.0 * np.isin(np.arange(steps), observations.bounds)[:, None]
    circuit = build_circuit(hmm)
    probes = [
        Probe(BELIEF, moments[-1:]),
        Probe(NORMALISER, moments[-1:]),
        Probe(ERROR, moments),
        Probe(PREDICTION, moments),
    ]
    machine = machine_for(engine)(circuit, [[probe] for probe in probes])
    stretches = (recorded for _, recorded in machine.run({SENSE: sensed, ONSET: onsets}))
    beliefs, normalisers, errors, predictions = map(np.concatenate, zip(*stretches))
    _check_floor(hmm, observations, beliefs[:, 0])
    return CircuitRun(
        marginals=observations.split(beliefs[:, 0]),
        surprise=observations.split(-normalisers.ravel()),
        log_evidence=float(normalisers.sum()),
        circuit=circuit,
        seconds=circuit.time_of(np.array(moments)),
        errors=observations.split(errors),
        predictions=observations.split(predictions),
    )


def _check_floor(hmm: HMM, observations: Observations, beliefs: Floats) -> None:
    """Follow the share of each recorded belief that stems from the floor, and refuse once it matters."""
    if min(part.min() for part in hmm.parts) > FLOOR**0.25:  # then every prior and likelihood is far above the floor
        return
    floored = np.isneginf(observations.log_likelihoods(np.where(hmm.emission < FLOOR, 0, hmm.emission)))
    for span in observations.spans:
        prior, doubt = hmm.initial, np.zeros(len(hmm.states))
        for step in range(span.start, span.stop):
            share = np.where(floored[observations.codes[step]], 1, (doubt + FLOOR) / (prior + FLOOR))
            if share @ beliefs[step] > MOST_DOUBT:
                raise DataError(
                    f"{observations.place(step)}: the observation is impossible, or rests on a probability "
                    f"below {FLOOR:g}, which the circuit cannot tell from zero. Use hmm.filter."
                )
            prior, doubt = beliefs[step] @ hmm.transition, (share * beliefs[step]) @ hmm.transition
