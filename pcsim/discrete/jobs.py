"""The work of `pcsim compare` and `pcsim learn` for an HMM file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pcsim import bmr
from pcsim.discrete import pruning
from pcsim.discrete.arrays import Parts
from pcsim.discrete.circuit import build_circuit, run_circuit
from pcsim.discrete.dirichlet import DirichletEstimate, fit_dirichlet
from pcsim.discrete.families import compare_families, infer, total_variation
from pcsim.discrete.hmm import HMM, as_hmm
from pcsim.discrete.model_file import HMMFile
from pcsim.discrete.observations import encode
from pcsim.discrete.online import MOST_COUPLED, learn_online
from pcsim.discrete.point import find_start, fit
from pcsim.errors import DataError
from pcsim.support.files import PathLike

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class FamilyComparison:
    symbols: Any  # those read or simulated
    families: "pd.DataFrame"  # as from compare_families
    circuit: "pd.DataFrame"  # one row, named for the engine: its distance from filtering, or its `problem`
    beliefs: dict[str, np.ndarray]  # (time, state) for each method, with trials end to end


@dataclass(frozen=True)
class Learning:
    model: HMMFile  # at the Dirichlet posterior's mean, after sleep if there was any
    symbols: Any
    methods: "pd.DataFrame"  # a row for the start and for each way of learning
    parameters: "pd.DataFrame"  # a row for each entry of the learnt model
    decisions: "pd.DataFrame | None"  # of sleep


def compare(
    model: HMMFile | HMM,
    data: "PathLike | pd.DataFrame | None" = None,
    *,
    steps: int = 200,
    seed: int = 0,
    engine: str = "native",
) -> FamilyComparison:
    """Set each family and the circuit beside exact inference. Without `data`, simulate `steps` symbols."""
    import pandas as pd

    model = _as_file(model)
    hmm = model.hmm
    symbols = hmm.sample(steps, seed).symbols if data is None else _read(model, data)
    families = compare_families(hmm, symbols)
    circuit, beliefs = build_circuit(hmm), {"filtering": hmm.filter(symbols)}
    summary: dict[str, Any] = {"units": circuit.units, "synapses": circuit.synapses}
    try:
        run = run_circuit(hmm, symbols, engine=engine)
    except DataError as problem:  # the symbols are possible, but beyond the circuit's range
        summary["problem"] = str(problem)
    else:
        beliefs["circuit"] = run.marginals
        summary["max_distance"] = total_variation(run.marginals, beliefs["filtering"]).max()
        summary["log_evidence"] = run.log_evidence
    beliefs |= {"smoothing": hmm.smooth(symbols), "factorised": infer(hmm, symbols, "factorised").marginals}
    joined = {name: np.concatenate(each) if isinstance(each, list) else each for name, each in beliefs.items()}
    return FamilyComparison(symbols, families, pd.DataFrame(summary, pd.Index([engine], name="engine")), joined)


def learn(model: HMMFile | HMM, data: "PathLike | pd.DataFrame", *, sleep: bool = False) -> Learning:
    """Learn from the file's model online, by EM and with Dirichlet beliefs; then sleep, if asked."""
    import pandas as pd

    model = _as_file(model)
    start, symbols = model.hmm, _read(model, data)

    def row(hmm: HMM, elbo: float = np.nan, converged: bool | None = None) -> dict[str, Any]:
        return {
            "log_likelihood": hmm.log_evidence(symbols),
            "elbo": elbo,
            "states": len(hmm.states),
            "transitions": np.count_nonzero(hmm.transition),
            "emissions": np.count_nonzero(hmm.emission),
            "converged": converged,
        }

    rows = {"start": row(start)}
    if rows["start"]["transitions"] + rows["start"]["emissions"] <= MOST_COUPLED:
        rows["online"] = row(learn_online(start, symbols).hmm)
    if model.seed is not None:
        start = find_start(start, symbols, seed=model.seed)
    point = fit(start, symbols)
    rows["maximum likelihood"] = row(point.hmm, converged=point.converged)
    best = fit_dirichlet(start, symbols, concentration=model.concentration)
    rows["Dirichlet"] = row(best.hmm, best.elbo, best.converged)
    decisions = None
    if sleep:
        best = pruning.sleep(best, symbols)
        rows["after sleep"], decisions = row(best.hmm, best.elbo, best.converged), best.decisions
    # Arrays of prior counts must follow the states that remain.
    prior = best.prior._asdict() if isinstance(model.concentration, Mapping) else model.concentration
    methods = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
    return Learning(
        replace(model, hmm=best.hmm, concentration=prior, seed=None), symbols, methods, _parameters(best), decisions
    )


def _as_file(model: HMMFile | HMM) -> HMMFile:
    return model if isinstance(model, HMMFile) else HMMFile(as_hmm(model))


def _read(model: HMMFile, data: "PathLike | pd.DataFrame") -> Any:
    symbols = model.read_symbols(data)
    if not encode(symbols, model.hmm.symbols).observed:
        raise DataError(f"column {model.column!r} holds no symbol. Give data with at least one.")
    return symbols


def _parameters(estimate: DirichletEstimate) -> "pd.DataFrame":
    import pandas as pd

    hmm, tables = estimate.hmm, []
    labels = ([""], hmm.states), (hmm.states, hmm.states), (hmm.states, hmm.symbols)
    for name, (sources, targets), posterior, counts in zip(Parts._fields, labels, estimate.posterior, estimate.counts):
        if name == "initial" and hmm.stationary:
            continue
        belief = bmr.Dirichlet(posterior)
        columns = {"mean": belief.mean, "sd": np.sqrt(belief.variance), "count": counts, "kept": posterior > 0}
        index = pd.MultiIndex.from_product([[name], sources, targets], names=["part", "state", "to"])
        tables.append(pd.DataFrame({key: values.ravel() for key, values in columns.items()}, index))
    return pd.concat(tables).reset_index()
