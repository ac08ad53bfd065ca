"""A stream's running circuit, with those that `infer` would check it against."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from pcsim.circuit.network import Probe
from pcsim.data.trial import Trial
from pcsim.interventions.applying import check_bounded
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Monitor, Plan
from pcsim.run.simulator import Simulator
from pcsim.spiking.verdict import check_followed, widened
from pcsim.streaming.reading import Spans, Taken
from pcsim.streaming.watch import Watch
from pcsim.support.state import Stateful

_MEMORY = 64  # samples that the checks look back over; more than any of their own windows


class Twins(Stateful):
    """Simulators of plans named "intact" if there is a lesion, "rate", and "spiking" if there are `pooled` neurons.

    All take the same samples. The last, `simulator`, gives the answer.
    """

    carried = ("_recent",)

    def __init__(self, model: Model, plans: Mapping[str, Plan], pooled: Sequence[str] = ()) -> None:
        self.model, self._pooled, self._recent = model, list(pooled), dict[str, Estimate]()
        self._errors, self.watch, self.simulators = Monitor(), Watch(), {}
        *_, answering = plans.values()
        populations, ports = answering.circuit.populations, answering.ports.errors.values()
        values = [np.arange(0, populations[name].size, populations[name].orders) for name, _ in ports]
        self._errors.probes = {
            port.population: [Probe(port, (answering.circuit.steps,), units)] for port, units in zip(ports, values)
        }
        for name, plan in plans.items():
            plan.readout.place_probes("last")
            monitors = [self._errors, self.watch] if plan is answering else []
            self.simulator = self.simulators[name] = Simulator(plan, "native", monitors)
        self.lag, width = answering.readout.lag, sum(model.variables[name].size for name in model.dynamics.reported)
        ends = np.cumsum([2 * width, *map(len, values)])
        self._layout = Spans(model, 0, width, dict(zip(answering.ports.errors, map(slice, ends, ends[1:]))))

    def parts(self) -> Sequence[Stateful]:
        return list(self.simulators.values())

    def step(self, samples: Trial, lengths: np.ndarray, last: bool) -> list[Taken]:
        """`Simulator.step`, row by row. Rows past the `last` sample have only means and s.d.s."""
        presented = self.simulator.presented
        estimates = {name: each.step(samples, lengths, last) for name, each in self.simulators.items()}
        *_, answer = estimates.values()
        if not len(answer.mean):
            return []
        time = self._errors.block.trial.time[: None if self.simulator.presented > presented else 0]
        if len(estimates) > 1:
            self._check(estimates, time)
        series = [answer.series[name] for name in (*self._errors.probes, "free_energy", "surprised") if len(time)]
        own = np.column_stack(series) if series else ()
        return [
            (now, np.concatenate([belief, np.atleast_1d(more)]), self._layout, answer.spikes)
            for belief, now, more in zip_longest(np.hstack([answer.mean, answer.sd]), time.tolist(), own, fillvalue=0.0)
        ]

    def _check(self, estimates: Mapping[str, Estimate], time: np.ndarray) -> None:
        """Check the new `estimates`, with the recent ones, and widen the spikes' intervals."""
        estimates["rate"].series["time"] = time
        whole = {name: _joined(self._recent.get(name), estimate) for name, estimate in estimates.items()}
        past = max(0, len(whole["rate"].mean) - self.lag - _MEMORY)
        self._recent = {name: _rows(each, slice(past, None), slice(past, None)) for name, each in whole.items()}
        if (count := len(whole["rate"].mean) - self.lag) <= 0:
            return
        due = {name: _rows(each, slice(self.lag, None), slice(count)) for name, each in whole.items()}
        time, new = due["rate"].series["time"], min(count, len(estimates["rate"].mean))
        if "intact" in due:
            check_bounded(self.model, time, due["rate"], due["intact"])
        if "spiking" in due:
            check_followed(self.model, time, due["spiking"], due["rate"], self._pooled, count - new)
            estimates["spiking"].sd[-new:] = widened(due["spiking"], due["rate"])[-new:]


def _joined(earlier: Estimate | None, later: Estimate) -> Estimate:
    both = [earlier, later] if earlier else [later]
    series = {
        name: np.concatenate([each.series[name] for each in both if name in each.series])
        for name in both[0].series.keys() & {"time", "saturation", "allowance"}
    }
    return Estimate(np.vstack([each.mean for each in both]), np.vstack([each.sd for each in both]), series)


def _rows(estimate: Estimate, beliefs: slice, samples: slice) -> Estimate:
    series = {name: values[samples] for name, values in estimate.series.items()}
    return replace(estimate, mean=estimate.mean[beliefs], sd=estimate.sd[beliefs], series=series)
