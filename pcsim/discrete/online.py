"""Inference and learning from a stream, at a constant cost for each observation."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pcsim.discrete import stream
from pcsim.discrete.arrays import TINY, Floats, check_positive, check_size, log
from pcsim.discrete.hmm import HMM, as_hmm
from pcsim.discrete.logits import Layout
from pcsim.discrete.observations import Symbols, encode
from pcsim.errors import within_memory
from pcsim.support.checks import whole_number

MOST_COUPLED = 1000  # entries; a larger model keeps only the diagonal of their covariance
MOST_TRACES = 10_000_000  # states times entries: 80 MB, and each symbol updates them all


@dataclass(frozen=True)
class OnlineEstimate:
    """What one pass learnt. Pass it back to `learn_online` to go on with the stream."""

    hmm: HMM  # the parameters averaged over time, recent ones most
    latest: HMM  # the parameters as they stand
    marginals: Any  # (time, state): the belief about each of this call's steps as it arrived
    surprise: Any  # (time,): minus the ELBO's increment at each of them, in nats
    elbo: float  # of the whole stream, each step scored under the parameters of its time
    gradient: Floats  # of `elbo` with respect to the free logits, in the order of `Layout.names`
    kernel: Floats  # (state, previous state): the newest backward factor
    steps: int  # in the whole stream
    memory: stream.Memory = field(repr=False)
    layout: Layout = field(repr=False)


@within_memory
def learn_online(
    start: HMM | OnlineEstimate,
    symbols: Symbols,
    *,
    belief_updates: int | None = None,
    parameter_updates: int = 1,
    rate: float | None = None,
) -> OnlineEstimate:
    """Learn the transitions and emissions in one pass, seeing each symbol once.

    After each symbol come `belief_updates` gradient steps on the belief (the paper's ψ; by default
    its closed-form optimum), then `parameter_updates` on the logits (θ; 0 only infers). The steps
    on θ set their own size, unless `rate` asks for plain gradient ascent from that rate.

    One sequence continues the stream of an earlier estimate; each of a list starts afresh.
    Zeros stay zero, and the initial distribution is not learnt.
    """
    if belief_updates is not None:
        whole_number("belief_updates", belief_updates, 0)
    whole_number("parameter_updates", parameter_updates, 0)
    if rate is not None:
        check_positive("rate", rate)
    if not isinstance(start, OnlineEstimate):
        layout = Layout(as_hmm(start))
        memory, elbo, steps = _blank_memory(layout), 0.0, 0
    else:
        layout, elbo, steps = start.layout, start.elbo, start.steps
        memory = stream.Memory(*map(np.copy, start.memory))  # type: ignore[arg-type]
    hmm = layout.hmm
    observations = encode(symbols, hmm.symbols)
    check_size(len(observations.codes) * len(hmm.states), "The beliefs", "Pass the stream in pieces.")
    beliefs, increments = (np.empty((len(observations.codes), len(hmm.states))), np.empty(len(observations.codes)))
    soft = np.empty((0, len(hmm.symbols))) if observations.soft is None else observations.soft.copy()
    # A plain rate takes the place of the covariance, which is kept for later calls.
    working = memory if rate is None else memory._replace(covariance=np.empty((1, len(layout.rows))))
    for span in observations.spans:
        impossible = stream.absorb(
            working,
            layout.bounds,
            layout.columns,
            log(hmm.initial),
            observations.codes[span],
            soft,
            observations.many or steps == 0,
            -1 if belief_updates is None else int(belief_updates),
            int(parameter_updates),
            float(rate or 0),
            beliefs[span],
            increments[span],
        )
        if impossible >= 0:
            raise observations.impossible(span.start + impossible)
    return OnlineEstimate(
        hmm=layout.model(memory.average.clip(TINY)),
        latest=layout.model(layout.softmax(memory.logits)),
        marginals=observations.split(beliefs),
        surprise=observations.split(-increments),
        elbo=elbo + float(increments.sum()),
        gradient=memory.gradient[layout.free],
        kernel=np.exp(memory.log_kernel),
        steps=steps + len(increments),
        memory=memory,
        layout=layout,
    )


def _blank_memory(layout: Layout) -> stream.Memory:
    probabilities = layout.entries(layout.hmm.parts)
    states, entries = len(layout.hmm.states), len(probabilities)
    check_size(states * entries, "The gradient's traces", "Use fit, or fewer states.", MOST_TRACES)
    shape = np.eye(entries) if entries <= MOST_COUPLED else np.ones((1, entries))
    return stream.Memory(
        logits=layout.logits(probabilities),
        average=probabilities,
        covariance=stream.START_VARIANCE * shape,
        log_belief=np.zeros(states),
        log_kernel=np.full((states, states), -np.inf),
        values=np.zeros(states),
        traces=np.zeros((states, entries)),
        gradient=np.zeros(entries),
        seen=np.zeros(1, dtype=np.int64),
    )
