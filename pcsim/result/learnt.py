"""What `fit`, `wake` and `sleep` return."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array, issparse
from scipy.special import ndtri

from pcsim.bmr import Gaussian
from pcsim.bmr.tables import Tabulated
from pcsim.data.export import checked_suffix, write_table
from pcsim.data.trial import Trial
from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.model.sparsity import Numbers, non_zeros, scattered
from pcsim.model.unknowns import Unknowns
from pcsim.result.contents import current_versions
from pcsim.result.learnt_storage import write_learnt
from pcsim.result.result import NotGivenError, Result
from pcsim.result.whiteness import Whiteness
from pcsim.support.checks import number
from pcsim.support.files import PathLike

_UNIDENTIFIED = 0.8  # of an entry's posterior variance; past it, the prior restrains 4 times as much as the data
_DENSE_ENTRIES = 5000  # whose covariance takes 200 MB


@dataclass(eq=False, repr=False)
class Learnt(Tabulated):
    """A Gaussian posterior over everything learnt. `dataclasses.replace` makes a changed copy.

    `mean`, `sd`, `kept`, `evidence` and `fate` give arrays by name, as "A", "x.lateral" or "y.noise".
    A sparse parameter's are sparse matrices, except for its `fate`.

    Attributes:
        unknowns: the layout of `vector`, and the prior.
        vector: (entry,), the posterior mode, with noises and smoothness as logarithms.
        blocks, covariances: groups of entries and their covariances. An entry in no block is pruned.
        log_likelihood, log_evidence: in nats, with all constants. Higher is better.
        trials, trial_weights: what is stored for sleep to replay, and how much each trial still counts.
        settings: "method", and whatever else was chosen.
        entry_evidence: (entry,), each candidate's log Bayes factor from pruning, present over absent.
        present_before: (entry,), which entries there were before pruning.
        history, errors: a waking circuit's weights and error units over time.
        innovations: its whitened one-step errors, a row per sample.
        activity: its recorded populations, for `lab.epochs`. It is not saved.
        carried: any further arrays that learning goes on from.
    """

    unknowns: Unknowns
    vector: np.ndarray
    blocks: list[np.ndarray]
    covariances: list[np.ndarray]
    log_likelihood: float
    log_evidence: float
    trials: Sequence[Trial]
    trial_weights: np.ndarray
    whiteness: Whiteness
    settings: dict[str, Any]
    entry_evidence: np.ndarray | None = None
    present_before: np.ndarray | None = None
    history: xr.Dataset | None = None
    errors: xr.Dataset | None = None
    innovations: xr.Dataset | None = None
    carried: dict[str, np.ndarray] = field(default_factory=dict)
    seconds: float = math.nan
    versions: dict[str, str] = field(default_factory=current_versions)
    activity: Result | None = None

    @property
    def parent(self) -> Model:
        """The model as it was given, with its priors and all its candidate synapses."""
        return self.unknowns.model

    @cached_property
    def model(self) -> Model:
        """The model fixed at `mean`."""
        return self.unknowns.fixed(self.vector)

    @cached_property
    def present(self) -> np.ndarray:
        """(entry,), false where pruned."""
        return self._from_blocks([np.ones(len(block)) for block in self.blocks]) > 0

    def _from_blocks(self, parts: list[np.ndarray]) -> np.ndarray:
        out = np.zeros(self.unknowns.size)
        for block, part in zip(self.blocks, parts):
            out[block] = part
        return out

    @cached_property
    def _variance(self) -> np.ndarray:
        return self._from_blocks([covariance.diagonal() for covariance in self.covariances])

    @cached_property
    def entry_sd(self) -> np.ndarray:
        """(entry,), the s.d.s of `vector`. One that neither data nor prior restrain is infinite."""
        unbounded = (self.unknowns.precision == 0) & (self._variance > 1e4)  # an s.d. of 100 in a logarithm
        return np.where(unbounded, np.inf, np.sqrt(self._variance))

    @cached_property
    def mean(self) -> dict[str, Numbers]:
        """Every parameter, and each learnt lateral weight, noise and smoothness (these two by medians)."""
        given = {name: p.value.copy() if p.sparse else p.value for name, p in self.parent.parameters.items()}
        return given | self.unknowns.values(self.vector)

    @cached_property
    def sd(self) -> dict[str, Numbers]:
        """0 where fixed or pruned. For a noise or smoothness it is the value times its logarithm's s.d."""
        sds = self._by_name(self.entry_sd, 0.0)
        return sds | {k: sds[k] * self.mean[k] for k, q in self.unknowns.quantities.items() if q.logarithmic}

    def _by_name(self, entries: np.ndarray, fixed: Any) -> dict[str, Numbers]:
        """`fixed` is 0 or False."""
        blank = {k: (csr_array if issparse(v) else np.zeros)(v.shape, dtype=type(fixed)) for k, v in self.mean.items()}
        return blank | self.unknowns.arrays(entries, fixed)

    def _marked(self, entries: np.ndarray, fixed: Any, sparse: Callable[[str], Any]) -> dict[str, Any]:
        """Laid out with `fixed` where nothing is learnt. `sparse` gives a sparse parameter's, from its name."""
        quantities, spans, marked = self.unknowns.quantities, self.unknowns.spans, {}
        for key, mean in self.mean.items():
            if issparse(mean):
                marked[key] = sparse(key)
            elif key in quantities:
                marked[key] = quantities[key].laid_out(entries[spans[key]], fixed)
            else:
                marked[key] = np.full(mean.shape, fixed)
        return marked

    def _own(self, entries: np.ndarray, parameter: str) -> np.ndarray:
        return entries[self.unknowns.spans.get(parameter, slice(0))]

    @cached_property
    def kept(self) -> dict[str, Numbers]:
        """Where there is a synapse: a learnt entry that is not pruned, or a fixed one that is not 0."""
        return {key: kept + (self.mean[key] != 0) for key, kept in self._by_name(self.present, False).items()}

    @cached_property
    def noise(self) -> dict[str, np.ndarray]:
        """Each variable's noise s.d. by channel, learnt or not."""
        return {v.name: v.noise for v in self.unknowns.at(self.vector).having("state", "cause", "output")}

    @cached_property
    def smoothness(self) -> dict[str, float]:
        return {v.name: v.smoothness for v in self.unknowns.at(self.vector).having("state", "cause", "output")}

    @property
    def synapses(self) -> dict[str, int]:
        """The circuit's synapses "before" and "after" sleep, with "gains before" and "gains after"."""
        if "synapses" not in self.settings:
            raise NotGivenError("this result has not slept, so it has no synapse counts. Use pcsim.sleep.")
        return self.settings["synapses"]

    def _bounds(self, level: float) -> np.ndarray:
        reach = ndtri((1 + number("level", level, 1e-9, 1 - 1e-15)) / 2) * self.entry_sd
        return np.array([self.vector - reach, self.vector + reach])

    def interval(self, name: str, level: float = 0.9) -> tuple[Numbers, Numbers]:
        """The lower and upper ends of a learnt quantity's central credible interval."""
        self.unknowns.select({name: True})
        low, high = (self.unknowns.values(bound)[name] for bound in self._bounds(level))
        return low, high

    @cached_property
    def _evidence(self) -> np.ndarray:
        if self.entry_evidence is not None:
            return self.entry_evidence
        with np.errstate(divide="ignore", invalid="ignore"):  # the Savage-Dickey ratio
            ratio = 0.5 * (self.vector / self.entry_sd) ** 2 + np.log(self.entry_sd / self.unknowns.sd)
        return np.where(self.unknowns.prunable & self.present, ratio, np.nan)

    @cached_property
    def evidence(self) -> dict[str, Numbers]:
        """Each candidate's log Bayes factor in nats, present over absent, without prior odds.

        Where there is none, a dense array has NaN and a sparse one stores nothing.
        """

        def sparse(name: str) -> csr_array:
            parameter, own = self.parent.parameters[name], self._own(self._evidence, name)
            return scattered(parameter.mean.shape, parameter.places[~np.isnan(own)], own[~np.isnan(own)])

        return self._marked(self._evidence, np.nan, sparse)

    @cached_property
    def _fate(self) -> np.ndarray:
        before = self.present if self.present_before is None else self.present_before
        candidate = self.unknowns.prunable & (self.entry_evidence is not None)
        cases = [~self.present, ~before, candidate & np.isnan(self._evidence), candidate]
        return np.select(cases, ["pruned", "regrown", "protected", "kept"], "learnt")

    @cached_property
    def fate(self) -> dict[str, np.ndarray | pd.Series]:
        """Each entry is "fixed", "learnt", or after sleep "kept", "pruned", "regrown" or "protected".

        A sparse parameter's is a series by row and column, of the entries that are learnt or not 0.
        """

        def sparse(name: str) -> pd.Series:
            parameter = self.parent.parameters[name]
            places = np.union1d(non_zeros(parameter.mean)[0], parameter.places)
            fates = np.full(len(places), "fixed", object)
            fates[np.searchsorted(places, parameter.places)] = self._own(self._fate, name)
            index = pd.MultiIndex.from_arrays(np.unravel_index(places, parameter.mean.shape), names=["row", "column"])
            return pd.Series(fates, index, name=name)

        return self._marked(self._fate, "fixed", sparse)

    @cached_property
    def unidentified(self) -> list[str]:
        """Entries that the data leave free, alone or in combination, so that the prior sets their spread."""
        prior = self.unknowns.precision
        owed = self._from_blocks([matrix**2 @ prior[b] for b, matrix in zip(self.blocks, self.covariances)])
        free = self.present & ((owed > _UNIDENTIFIED * self._variance) | np.isinf(self.entry_sd))
        return [self.unknowns.names[entry] for entry in np.flatnonzero(free)]

    @cached_property
    def posterior(self) -> Gaussian:
        """Over the named entries of `vector`, for `pcsim.bmr`."""
        if self.unknowns.size > _DENSE_ENTRIES or np.isnan(self._variance).any():
            raise InputError(
                f"posterior: there is none for a point estimate, or past {_DENSE_ENTRIES:,} entries. "
                "Read mean, or blocks and covariances."
            )
        matrix = np.zeros((self.unknowns.size,) * 2)
        for block, covariance in zip(self.blocks, self.covariances):
            matrix[np.ix_(block, block)] = covariance
        return Gaussian(self.vector, matrix, self.unknowns.names)

    @cached_property
    def prior(self) -> Gaussian:
        """The prior that goes with `posterior`. A flat one is given s.d. 1,000."""
        sd = np.where(np.isinf(self.unknowns.sd), 1e3, self.unknowns.sd)
        return Gaussian(self.unknowns.mean, sd**2 * self.present, self.unknowns.names)

    def title(self) -> str:
        candidates = self.unknowns.prunable
        parts = [f"{self.present.sum():,} entries learnt by {self.settings['method']}"]
        if self.entry_evidence is not None or not self.present.all():
            parts.append(f"{self.present[candidates].sum():,} of {candidates.sum():,} candidate synapses kept")
        kind = "likelihood" if math.isnan(self.log_evidence) else "evidence"
        scored = not math.isnan(self.log_likelihood)  # local learning has no one-step predictions
        parts += [f"log {kind} {getattr(self, f'log_{kind}'):.2f} nats"] * scored
        notes = [", ".join(parts) + ".", *[str(self.whiteness)] * scored]
        if "synapses" in self.settings and candidates.any():
            counts = "The circuit had {before:,} synapses and has {after:,}, gains included."
            notes.append(counts.format(**self.synapses))
        if names := self.unidentified:
            more = f" and {len(names) - 6} more" if len(names) > 6 else ""
            notes.append(f"The data do not identify {', '.join(names[:6])}{more}.")
        return " ".join(notes)

    def columns(self) -> Mapping[str, Any]:
        """A row per entry, on its own scale, the pruned ones last."""
        unknowns = self.unknowns
        with np.errstate(over="ignore"):
            mean, low, high = (np.where(unknowns.logarithmic, np.exp(v), v) for v in (self.vector, *self._bounds(0.9)))
        sd = self.entry_sd * np.where(unknowns.logarithmic, mean, 1)
        columns = {"entry": np.array(unknowns.names), "mean": mean, "sd": sd, "5%": low, "95%": high}
        if unknowns.prunable.any():
            columns |= {"evidence": self._evidence, "fate": self._fate}
        order = np.argsort(~self.present, kind="stable")
        return {heading: column[order] for heading, column in columns.items()}

    def save(self, path: PathLike) -> None:
        """Write everything to a netCDF file for `pcsim.load_result`, or the printed table to a CSV file."""
        if checked_suffix(path) == ".nc":
            write_learnt(vars(self), self.entry_sd, path)
        else:
            write_table(pd.DataFrame(self.columns()), path, fixed_header=True)
